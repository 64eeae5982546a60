"""Scripts that set logging up as users do. The argument names one."""

import logging
import logging.config
import os
import sys
import time

import jax

import tpucluster

tpucluster.install()


class Keep(logging.Handler):
    def emit(self, record):
        if record.name == "tpucluster":
            print("the handler has:", record.getMessage().removeprefix("tpucluster: "), flush=True)


def is_on_process_0(record):
    return record.name != "tpucluster" or jax.process_index() == 0


class Tee:
    def write(self, text):
        jax.process_index()

    def flush(self):
        pass


def connect_beside_a_late_host():
    if os.environ["TPU_WORKER_ID"] == "1":
        while not os.path.exists("go"):
            time.sleep(0.05)
    jax.distributed.initialize()
    print("connected as", jax.process_index(), "of", jax.process_count(), flush=True)


def filters_by_process():
    logging.basicConfig(handlers=[logging.StreamHandler(), Keep()])
    logging.getLogger("tpucluster").setLevel(logging.DEBUG)
    for handler in logging.root.handlers:
        handler.addFilter(is_on_process_0)
    connect_beside_a_late_host()


def replaces_standard_error():
    sys.stderr = Tee()
    connect_beside_a_late_host()


def filters_while_the_backend_starts():
    import stand_in_tpu

    logging.getLogger("tpucluster").addFilter(is_on_process_0)
    jax.distributed.initialize("localhost", 1, 0)
    stand_in_tpu.use()
    jax.devices()


def configures_logging_late(way):
    jax.distributed.initialize()
    if way == "fileConfig":
        sections = {"loggers": "keys=root", "handlers": "keys=", "formatters": "keys="}
        with open(name := f"{os.getpid()}.ini", "w") as file:
            file.writelines(f"[{key}]\n{text}\n" for key, text in sections.items())
            file.write("[logger_root]\nhandlers=\n")
        logging.config.fileConfig(name)
    else:
        loggers = {"tpucluster": {"level": "ERROR"}} if way == "silenced" else {}
        logging.config.dictConfig({"version": 1, "loggers": loggers})
    time.sleep(100)


globals()[sys.argv[1]](*sys.argv[2:])
