"""Work on other threads: its events, its result and its errors."""

import gc
import threading

import pytest

from llmchat.core.system.threads import Channel, SerialThread, run_in_thread, wait_for


def fail():
    raise KeyError("lost")


def test_a_result_or_an_error_comes_back_from_the_thread():
    assert wait_for(run_in_thread(lambda: threading.current_thread().name, "elsewhere")) == "elsewhere"
    with pytest.raises(KeyError, match="lost"):
        wait_for(run_in_thread(fail, "elsewhere"))


def test_a_wait_can_be_given_up_while_the_work_hangs():
    release = threading.Event()
    future = run_in_thread(release.wait, "hanging")
    with pytest.raises(KeyError):
        wait_for(future, fail)
    release.set()
    assert wait_for(future) is True


def test_the_events_before_an_error_arrive_and_a_second_reader_goes_on_where_the_first_left():
    def events():
        yield from (1, None, 3)
        fail()

    channel = Channel.fed_by(events(), "feeding")
    assert next(channel.read()) == 1
    rest = channel.read()
    assert [next(rest), next(rest)] == [None, 3]
    for reader in (rest, channel.read()):
        with pytest.raises(KeyError):
            next(reader)


def test_the_reader_can_work_during_a_silence():
    noticed = threading.Event()

    def events():
        yield "before"
        noticed.wait()
        yield "after"

    assert list(Channel.fed_by(events(), "stalling").read(noticed.set)) == ["before", "after"]


def test_a_serial_thread_keeps_the_order_survives_an_error_and_ends_with_its_owner():
    serial, order = SerialThread("serial"), []
    serial.post(lambda: order.append(1))
    assert isinstance(serial.submit(fail).exception(), KeyError)
    serial.post(lambda: order.append(2))
    thread = wait_for(serial.submit(threading.current_thread))
    assert order == [1, 2]
    del serial
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()
