"""In place of the functions that Wine 8 lacks."""

import _winapi
import os


def CopyFile2(existing_file_name, new_file_name, flags, progress_routine=None):
    """`shutil` calls it. This copies in native code too, so a shield has the same work to do."""
    import ctypes

    if not ctypes.windll.kernel32.CopyFileW(existing_file_name, new_file_name, False):
        raise ctypes.WinError()


def getppid():
    """Python's own needs PssCaptureSnapshot."""
    import psutil

    return psutil.Process().ppid()


_winapi.CopyFile2, os.getppid = CopyFile2, getppid
