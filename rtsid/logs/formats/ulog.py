"""PX4's flight logs, through pyulog. A signal is `topic.field`, and a second instance is `topic_1.field`."""

from __future__ import annotations

import contextlib
import io
from pathlib import Path

from pyulog import ULog

from rtsid.logs.formats.arrays import finite
from rtsid.logs.formats.limits import check_signals, check_values
from rtsid.logs.formats.messages import is_wanted, topic_table
from rtsid.logs.table import ReaderOptions, Table


def read(path: Path, reading: ReaderOptions) -> list[Table]:
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its complaints
        topics = None
        if reading.wanted:
            formats = ULog(str(path), parse_header_only=True).message_formats
            topics = [topic for topic in formats if is_wanted(topic, reading.wanted)]
        log = ULog(str(path), topics)
    check_signals(sum(len(topic.data) for topic in log.data_list))
    check_values(sum(len(values) for topic in log.data_list for values in topic.data.values()))
    tables = []
    for topic in log.data_list:
        stem = f"{topic.name}_{topic.multi_id}" if topic.multi_id else topic.name
        fields = (field for field in topic.field_data if field.type_str != "char" and field.field_name != "timestamp")
        names = [field.field_name for field in fields if "_padding" not in field.field_name]
        if names:
            columns = {f"{stem}.{name}": finite(topic.data[name]) for name in names}
            tables.append(topic_table(str(path), topic.data["timestamp"] / 1e6, columns, {}))
    if tables and log.file_corruption:
        tables[0].notes.append("Parts of the file are damaged, and were skipped.")
    return tables
