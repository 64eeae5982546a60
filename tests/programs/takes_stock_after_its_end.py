"""Takes contents while it runs, and again once Python has ended it, as a background thread may."""

import atexit

from tpucluster._base.deadline import Deadline
from tpucluster._base.settings import Settings
from tpucluster._compare.code import ImportedCode
from tpucluster._compare.files import FileReader
from tpucluster._compare.inventory import _arguments, own_folders


def contents():
    code = ImportedCode(FileReader())
    code.take_in_new_modules(Deadline(60))
    return code.items, _arguments(Settings()), own_folders()


while_running = contents()
atexit.register(lambda: print("__file__" in globals(), contents() == while_running))
