"""Errors that come while a worker stops."""


def test_a_ledger_that_fails_in_the_drain_fails_the_worker_and_every_other_error_is_logged(deploy):
    deployment = deploy({"kafka": {"partitions": 2}})
    worker = deployment.start_worker(program=("-m", "tests.worker.failing_stop"))

    assert worker.stop() == 1
    assert not worker.logged("worker_stopped")
    causes = [line["cause"] for line in worker.logged("error_while_stopping")]
    assert causes == ["the disk broke", "the monitor broke"]
    assert worker.output.count("the disk broke") == 2
