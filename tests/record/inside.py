"""The few private handles on a Recorder that tests need, in one place."""


def finish_background_work(recorder):
    """Waits until every save is hashed and every copy published."""
    loop = recorder._loop
    loop.uninterrupted(lambda: loop.session._log._background.finish(0))
