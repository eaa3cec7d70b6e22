"""Calls functions in another process, so that a crash or a hang costs one call."""

import faulthandler
import multiprocessing
import traceback


class CrashError(Exception):
    """The call raised an exception, killed its process or did not end in time."""


class Worker:
    """A process that is started when it is first needed, and again after each crash."""

    def __init__(self, timeout=120):
        self._timeout = timeout
        self._process = self._pipe = None

    def call(self, function, *args):
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,))
            self._process.start()
            theirs.close()
        try:
            self._pipe.send((function, args))
            if not self._pipe.poll(self._timeout):
                self.close()
                raise CrashError(f"no answer in {self._timeout} s")
            failure, result = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(5)
            status = self._process.exitcode
            self.close()
            raise CrashError(f"the process ended with status {status}") from None
        if failure:
            raise CrashError(failure)
        return result

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = self._pipe = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


def _serve(pipe):
    faulthandler.enable()
    while True:
        try:
            function, args = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((None, function(*args)))
        except Exception:
            pipe.send((traceback.format_exc(limit=-6), None))
