"""What a card forbids, or does not promise, by the driver API's reference and the programming guide."""

import ctypes
import faulthandler
import os
import signal

import numpy as np
import pytest

COPY = "ld.global.u32 %r2, [%source]; st.global.u32 [%target], %r2;"


def status_of_a_fork(action):
    if not (child := os.fork()):
        faulthandler.disable()
        os._exit(action())
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_host_cannot_read_device_memory_and_a_fork_cannot_use_cuda(card):
    address = card.upload(np.ones(4, np.uint8))
    assert status_of_a_fork(lambda: ctypes.c_uint8.from_address(address).value) in (-signal.SIGSEGV, -signal.SIGBUS)
    assert status_of_a_fork(lambda: card.library.cuInit(0)) == 3
    assert status_of_a_fork(card.library.cuCtxSynchronize) == 3


def test_fresh_memory_of_every_kind_holds_garbage(card):
    assert len(set(card.download(card.made("cuMemAlloc_v2", 256), 64))) == 64
    for space in ("shared", "local"):
        body = f".{space} .u32 word; ld.{space}.u32 %r2, [word]; st.global.u32 [%target], %r2;"
        assert len(set(card.run(body, blocks=8, threads=1))) == 8


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("ld.global.u32 %r2, [%source+4];", "ILLEGAL_ADDRESS"),
        ("st.global.u32 [%target+-4], %r0;", "ILLEGAL_ADDRESS"),
        ("atom.global.add.u32 %r2, [%out+128], 1;", "ILLEGAL_ADDRESS"),
        (".shared .u32 tile[4]; st.shared.u32 [tile+16], %r0;", "ILLEGAL_ADDRESS"),
        (".local .u32 own[4]; st.local.u32 [own+16], %r0;", "ILLEGAL_ADDRESS"),
        ("ld.global.u32 %r2, [%in+2];", "MISALIGNED_ADDRESS"),
        ("ld.global.v4.u32 {%r2, %r3, %r4, %r5}, [%in+8];", "MISALIGNED_ADDRESS"),
        ("trap;", "LAUNCH_FAILED"),
    ],
)
def test_a_fault_comes_at_the_next_wait_and_sticks_to_its_context(card, code, error):
    card.launch(card.kernel(code), card.upload(np.zeros(32, np.uint32)), card.upload(np.zeros(32, np.uint32)))
    for call in (card.cuCtxSynchronize, card.cuCtxSynchronize, lambda: card.made("cuMemAlloc_v2", 4)):
        with card.fails(error):
            call()
    card.made("cuCtxCreate_v2", 0, 0)
    assert card.run(COPY, range(32))[31] == 31


def test_memory_that_was_freed_or_is_another_contexts_is_out_of_bounds(card):
    freed, foreign = (card.upload(np.zeros(32, np.uint32)) for _ in range(2))
    card.cuMemFree_v2(freed)
    for address in (freed, foreign):
        card.made("cuCtxCreate_v2", 0, 0)
        card.launch(card.kernel(COPY), address, address)
        with card.fails("ILLEGAL_ADDRESS"):
            card.cuCtxSynchronize()


@pytest.mark.parametrize("is_blocking", [True, False])
def test_without_a_wait_the_data_is_stale(card, is_blocking):
    source, target = card.upload(np.full(32, 7, np.uint32)), card.upload(np.zeros(32, np.uint32))
    stream, arrived = card.made("cuStreamCreate", int(not is_blocking)), np.ones(32, np.uint32)
    start, stop = (card.made("cuEventCreate", 0) for _ in range(2))
    card.cuEventRecord(start, stream)
    card.launch(card.kernel(COPY), source, target, stream=stream)
    card.cuEventRecord(stop, stream)
    card.cuMemcpyDtoHAsync_v2(arrived.ctypes.data, target, arrived.nbytes, stream)
    assert arrived[0] == 1
    with card.fails("NOT_READY"):
        card.made("cuEventElapsedTime", start, stop)
    # The default stream waits only for a blocking one.
    assert card.download(target, 32)[0] == (7 if is_blocking else 0)
    card.cuStreamSynchronize(stream)
    assert arrived[0] == 7


def test_limits_refuse_a_launch(card):
    kernel = card.kernel("")
    card.launch(kernel, blocks=(1, 65535, 1), threads=(1, 1, 1), shared=48 << 10)
    for wrong in (
        {"threads": (33, 32, 1)},
        {"threads": (1, 1, 65)},
        {"blocks": (1, 65536, 1)},
        {"blocks": (1, 1, 65536)},
        {"blocks": (0, 1, 1)},
        {"shared": (48 << 10) + 1},
    ):
        with card.fails("INVALID_VALUE"):
            card.launch(kernel, **wrong)
    steps = [f"ld.volatile.global.u32 %r{number}, [%in];" for number in range(2, 100)]
    steps += [f"st.volatile.global.u32 [%out], %r{number};" for number in range(2, 100)]
    with card.fails("LAUNCH_OUT_OF_RESOURCES"):
        card.launch(card.kernel("".join(steps)), threads=(1024, 1, 1))


def test_blocks_and_warps_run_in_a_shuffled_order_that_a_replay_does_not_hide(card):
    kernel = card.kernel("atom.global.add.u32 %r2, [%in], 1; st.global.u32 [%target], %r2;")
    counter, target, orders = card.upload(np.zeros(1, np.uint32)), card.made("cuMemAlloc_v2", 4 * 64 * 256), []
    for _ in range(5):
        card.cuMemsetD32_v2(counter, 0, 1)
        card.cuMemsetD32_v2(target, 0, 64 * 256)
        card.launch(kernel, counter, target, (64, 1, 1), (256, 1, 1))
        orders.append(card.download(target, 64 * 256))
    assert len({order.tobytes() for order in orders}) == 5
    tickets = np.reshape(orders, (5, 64, 8, 32))
    assert sorted(orders[0]) == list(range(64 * 256))
    assert (np.diff(tickets[:, :, 0, 0].astype(int)) < 0).any() and (np.diff(tickets[..., 0].astype(int)) < 0).any()


@pytest.mark.parametrize("axis", "xyz")
def test_blocks_along_any_axis_lose_each_others_updates_and_go_on_doing_so(card, axis):
    first, second = (other for other in "xyz" if other != axis)
    kernel = card.kernel(
        f"mov.u32 %r2, %ctaid.{first}; mov.u32 %r3, %ctaid.{second}; mad.lo.u32 %r2, %r2, 24, %r3;"
        "mad.lo.u32 %r2, %r2, 32, %thread; mad.wide.u32 %d0, %r2, 4, %out;"
        "ld.global.u32 %r4, [%d0]; add.u32 %r4, %r4, 1; st.global.u32 [%d0], %r4;"
    )
    target, is_wrong = card.made("cuMemAlloc_v2", 4 * 24 * 24 * 32), []
    for _ in range(60):
        card.cuMemsetD32_v2(target, 0, 24 * 24 * 32)
        card.launch(kernel, 0, target, tuple(4 if name == axis else 24 for name in "xyz"))
        is_wrong.append((card.download(target, 24 * 24 * 32) != 4).any())
    assert any(is_wrong[:6]) and any(is_wrong[-6:])


def test_a_replay_restores_the_outputs_and_follows_a_change_of_input(card):
    kernel, source, target = card.kernel(COPY), card.upload(np.zeros(32, np.uint32)), card.made("cuMemAlloc_v2", 128)
    for value in (*[1] * 18, 2, 1, *[2] * 19, 1):
        card.cuMemsetD32_v2(source, value, 32)
        card.cuMemsetD32_v2(target, 0, 32)
        card.launch(kernel, source, target)
        assert set(card.download(target, 32)) == {value}
    assert len(card.counters) == 40 and all(counter == card.counters[0] for counter in card.counters)
