"""One motor's log in each binary format, written by the format's own library, and that library reading it back."""

import datetime
import io
import struct
from collections.abc import Callable
from typing import NamedTuple

import can
import cantools
import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import scipy.io
import scipy.signal
import wpiutil
from pyarrow import feather, parquet
from python_calamine import CalamineWorkbook
from pyulog import ULog
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from wpiutil.log import DataLogReader

DT = 0.02
DBC = """VERSION ""
NS_ :
BS_:
BU_: Drive
BO_ 256 Command: 1 Drive
 SG_ Pwm : 0|8@1+ (1,0) [0|255] "" Drive
BO_ 2147484161 Status: 4 Drive
 SG_ Speed : 0|32@1- (0.25,0) [0|0] "rpm" Drive
"""


def motor(rows):
    """Time, input and output. Quarters are exact in every format."""
    pwm = np.repeat(np.random.default_rng(0).integers(0, 256, rows // 20), 20).astype(float)
    speed = scipy.signal.lfilter([0, 0.4], [1, -0.9], pwm) + np.random.default_rng(1).normal(0, 3, rows)
    return {"time": 1 + np.arange(rows) * DT, "pwm": pwm, "speed": np.round(4 * speed) / 4}


def rows_of(log):
    return zip(*(values.tolist() for values in log.values()), strict=True)


def write_hdf5(path, log):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in log.items():
            file.create_dataset(name, data=values[None], compression="gzip").attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("note", data=np.arange(9, dtype="u2")).attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def load_hdf5(path):
    with h5py.File(path) as file:
        return [dataset[...] for dataset in file.values()]


def write_sheet(path, log):
    book = openpyxl.Workbook()
    for row in [["Motor test"], [], ["when", "pwm", "speed (rpm)"]]:
        book.active.append(row)
    for time_s, pwm, speed in rows_of(log):
        book.active.append([datetime.datetime(2026, 3, 4) + datetime.timedelta(seconds=time_s), pwm, speed])
    book.create_sheet("Notes").append(["Nothing was touched."])
    book.save(path)


def load_sheet(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()


def write_bag(path, log, storage=None):
    store = get_typestore(Stores.ROS2_JAZZY if storage else Stores.ROS1_NOETIC)
    types, serialize = store.types, store.serialize_cdr if storage else store.serialize_ros1
    kinds = {"/pwm": "std_msgs/msg/Float64", "/joints": "sensor_msgs/msg/JointState", "/say": "std_msgs/msg/String"}
    stamp = types["builtin_interfaces/msg/Time"](0, 0)
    header = types["std_msgs/msg/Header"](*([] if storage else [0]), stamp, "")
    writer = rosbag2.Writer(path, version=9, storage_plugin=storage) if storage else rosbag1.Writer(path)
    with writer:
        links = {topic: writer.add_connection(topic, kind, typestore=store) for topic, kind in kinds.items()}

        def publish(topic, time_s, *fields):
            writer.write(links[topic], round(1e9 * time_s), serialize(types[kinds[topic]](*fields), kinds[topic]))

        publish("/say", 0.5, "ready")
        for row, (time_s, pwm, speed) in enumerate(rows_of(log)):
            order = slice(None, None, 1 if row % 3 else -1)
            speeds = np.array([speed, 0.0][order])
            publish("/joints", time_s, header, ["wheel", "arm"][order], np.empty(0), speeds, np.empty(0))
            publish("/pwm", time_s + 1e-4, pwm)


def load_bag(path):
    with AnyReader([path]) as reader:
        return [reader.deserialize(raw, link.msgtype) for link, _, raw in reader.messages()]


def write_ulog(path, log):
    """pyulog writes only a log that it has read, so it is given one with a single row of each topic."""

    def message(kind, body):
        return struct.pack("<HB", len(body), ord(kind)) + body

    topics = {"motor": "pwm", "wheel": "speed"}
    seed = b"ULog\x01\x12\x35\x01" + bytes(8)
    seed += b"".join(message("F", f"{t}:uint64_t timestamp;float {f};".encode()) for t, f in topics.items())
    for number, topic in enumerate(topics):
        seed += message("A", struct.pack("<BH", number, number) + topic.encode())
        seed += message("D", struct.pack("<HQf", number, 1, 0))
    flight = ULog(io.BytesIO(seed))
    for topic in flight.data_list:
        topic.data = {"timestamp": np.rint(1e6 * log["time"]).astype("u8"), topics[topic.name]: log[topics[topic.name]]}
    flight.write_ulog(str(path))


def write_wpilog(path, log):
    """As NetworkTables logs: a value only when it changes."""
    writer, last = wpiutil.DataLogWriter(str(path)), None
    pwm_entry, speed_entry = writer.start("NT:/pwm", "double", "", 1), writer.start("NT:/speeds", "double[]", "", 1)
    writer.appendString(writer.start("messages", "string", "", 1), "ready", 2)
    for row, (time_s, pwm, speed) in enumerate(rows_of(log)):
        writer.appendDoubleArray(speed_entry, [speed, row], round(1e6 * time_s))
        if pwm != last:
            writer.appendDouble(pwm_entry, last := pwm, round(1e6 * time_s) + 100)
        if not row % 1000:
            writer.flush()
    writer.flush()
    writer.stop()


def load_wpilog(path):
    getters, values = {}, []
    for record in DataLogReader(str(path)):
        if record.isStart():
            start = record.getStartData()
            getters[start.entry] = {"double": "getDouble", "double[]": "getDoubleArray"}.get(start.type)
        elif getter := getters.get(record.getEntry()):
            values.append((record.getTimestamp(), getattr(record, getter)()))
    return values


def write_can(path, log):
    path.with_name("bus.dbc").write_text(DBC)
    database = cantools.database.load_string(DBC)
    with can.Logger(path) as logger:
        logger(can.Message(1.77e9, 0x7FF, is_extended_id=False, data=b"?", channel=0))
        for time_s, pwm, speed in rows_of(log):
            for kind, values in zip(database.messages, ({"Pwm": pwm}, {"Speed": speed}), strict=True):
                data = kind.encode(values)
                logger(can.Message(1.77e9 + time_s, kind.frame_id, kind.is_extended_frame, data=data, channel=0))


def load_can(path):
    kinds = {kind.frame_id: kind for kind in cantools.database.load_file(path.with_name("bus.dbc")).messages}
    with can.LogReader(path) as frames:
        return [kinds[f.arbitration_id].decode(f.data) for f in frames if f.arbitration_id in kinds]


class File(NamedTuple):
    write: Callable
    load: Callable
    output: str = "speed"
    input: str = "pwm"


ROS = ("/joints.velocity.wheel", "/pwm.data")
FILES = {
    "log.mat": File(lambda path, log: scipy.io.savemat(path, log, do_compression=True), scipy.io.loadmat),
    "struct.mat": File(lambda path, log: scipy.io.savemat(path, {"out": log | {"gain": 3}}), scipy.io.loadmat),
    "v4.mat": File(lambda path, log: scipy.io.savemat(path, log, format="4"), scipy.io.loadmat),
    "v73.mat": File(write_hdf5, load_hdf5),
    "log.npz": File(lambda path, log: np.savez_compressed(path, **log), lambda path: dict(np.load(path))),
    "log.npy": File(lambda path, log: np.save(path, np.rec.fromarrays(log.values(), names=list(log))), np.load),
    "log.xlsx": File(write_sheet, load_sheet),
    "log.parquet": File(lambda path, log: parquet.write_table(pa.table(log), path), parquet.read_table),
    "log.feather": File(lambda path, log: feather.write_feather(pa.table(log), path), feather.read_table),
    "log.bag": File(write_bag, load_bag, *ROS),
    "sqlite_bag": File(lambda path, log: write_bag(path, log, rosbag2.StoragePlugin.SQLITE3), load_bag, *ROS),
    "mcap_bag": File(lambda path, log: write_bag(path, log, rosbag2.StoragePlugin.MCAP), load_bag, *ROS),
    "log.ulg": File(write_ulog, lambda path: ULog(str(path)), "wheel_1.speed", "motor.pwm"),
    "log.wpilog": File(write_wpilog, load_wpilog, "NT:/speeds[0]", "NT:/pwm"),
    **{f"can.{end}": File(write_can, load_can, "Status.Speed", "Command.Pwm") for end in ("blf", "asc", "log", "trc")},
}
