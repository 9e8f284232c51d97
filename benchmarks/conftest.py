from helpers.command_line import cli  # noqa: F401
