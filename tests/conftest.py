import os
import shutil
import signal
import tempfile


def pytest_configure(config):
    """One empty cache for all processes of the run, so that no earlier build can pass a test."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.mkdtemp(prefix="symloss-tests-")
        os.environ["SYMLOSS_CACHE_DIR"] = folder
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        # A background job ignores Ctrl-C, and so would the commands that tests interrupt.
        signal.signal(signal.SIGINT, signal.default_int_handler)
