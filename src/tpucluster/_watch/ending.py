"""Ending this process without JAX's exit barrier. Only a variable that the user set leads here."""

import os
from typing import NoReturn

from tpucluster._values.log import flush_output


def exit_now(status: int) -> NoReturn:
    flush_output()
    os._exit(status)
