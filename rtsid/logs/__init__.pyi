from .lines import LineReader as LineReader
