"""What instructions compute, by the PTX ISA."""

import numpy as np
import pytest

STORE = "st.global.u32 [%target], %r2;"
LANES = np.arange(32)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("mul.hi.s32 %r2, -2, 3;", -1),
        ("mul.hi.u32 %r2, -2, 3;", 2),
        ("div.s32 %r2, -7, 2;", -3),
        ("rem.s32 %r2, -7, 2;", -1),
        ("shr.s32 %r2, -8, 40;", -1),
        ("shr.u32 %r2, -8, 40;", 0),
        ("add.u32 %r3, -1, 3; shr.u32 %r2, %r3, 1;", 1),
        ("bfe.s32 %r2, 0x0a00, 8, 4;", -6),
        ("bfi.b32 %r2, 0xff, 0x1000, 4, 4;", 0x10F0),
        ("prmt.b32 %r2, 0x33221180, 0x77665544, 0x7840;", 0x77FF4480),
        ("shf.l.wrap.b32 %r2, 0x80000000, 1, 33;", 3),
        ("lop3.b32 %r2, 0xf0, 0xcc, 0xaa, 0x96;", 0x96),
        ("add.cc.u32 %r3, -1, 1; addc.u32 %r2, 5, 0;", 6),
        ("sub.cc.u32 %r3, 0, 1; subc.u32 %r2, 5, 0;", 4),
        ("mov.b32 %r3, 0x01ff0203; dp4a.s32.u32 %r2, %r3, %r3, 1;", 1 + 9 + 4 - 255 + 1),
        ("cvt.s32.s8 %r2, 0x180;", -128),
        ("cvt.sat.u8.s32 %r2, 300;", 255),
        ("cvt.rni.s32.f32 %r2, 2.5;", 2),
        ("cvt.rmi.s32.f32 %r2, -0.5;", -1),
        ("cvt.rzi.u32.f32 %r2, -3.0;", 0),
        ("cvt.rzi.s32.f32 %r2, 0f7FC00000;", 0),
        ("cvt.rzi.s32.f32 %r2, 0f7F000000;", 2**31 - 1),
        ("cvt.rz.f32.u32 %r2, 0x1ffffff;", 0x4BFFFFFF),
        ("add.rp.f32 %r2, 0f3F800000, 0f00800000;", 0x3F800001),
        ("add.f32 %r2, 0f00000001, 0f00000001;", 2),
        ("add.ftz.f32 %r2, 0f00000001, 0f00000001;", 0),
        ("fma.rn.f32 %r2, 0f3F800001, 0f3F7FFFFE, 0fBF800000;", 0xA8800000),
        ("min.f32 %r2, 0f7FC00000, 0f40000000;", 0x40000000),
        ("max.f32 %r2, 0f80000000, 0f00000000;", 0),
        ("setp.ltu.f32 %p0, 0f7FC00000, 0f00000000; selp.u32 %r2, 1, 2, %p0;", 1),
        ("setp.ne.f32 %p0, 0f7FC00000, 0f00000000; selp.u32 %r2, 1, 2, %p0;", 2),
        ("cvt.rn.f16.f32 %h0, 2049.0; cvt.u32.u16 %r2, %h0;", 0x6800),
        ("mov.b32 %r3, 0x40003c00; add.f16x2 %r2, %r3, %r3;", 0x44004000),
        ("cvt.rn.bf16.f32 %h0, 0f3F818000; cvt.u32.u16 %r2, %h0;", 0x3F82),
        ("mov.b64 %d0, {1, 2}; mov.b64 {%r3, %r2}, %d0;", 2),
    ],
)
def test_an_instruction_gives_the_documented_value(card, code, expected):
    assert card.run(code + STORE)[0] == expected % 2**32


@pytest.mark.parametrize(
    ("shuffle", "expected"),
    [
        ("down.b32 %r2, %thread, 3, 31", np.where(LANES < 29, LANES + 3, LANES)),
        ("up.b32 %r2, %thread, 3, 0", np.where(LANES >= 3, LANES - 3, LANES)),
        ("bfly.b32 %r2, %thread, 5, 31", LANES ^ 5),
        ("idx.b32 %r2, %thread, 2, 0x181f", LANES // 8 * 8 + 2),
    ],
)
def test_shuffles(card, shuffle, expected):
    np.testing.assert_array_equal(card.run(f"shfl.sync.{shuffle}, -1;" + STORE), expected)


def test_lanes_that_part_meet_again_though_their_code_is_out_of_order(card):
    body = """
        mov.u32 %r2, 0; mov.u32 %r3, %thread;
        bra head;
        after: shfl.sync.bfly.b32 %r2, %r2, 31, 31, -1; st.global.u32 [%target], %r2; ret;
        head: setp.eq.u32 %p0, %r3, 0; @%p0 bra after;
        add.u32 %r2, %r2, %r3; sub.u32 %r3, %r3, 1; bra head;
    """
    np.testing.assert_array_equal(card.run(body), np.cumsum(LANES)[::-1])


def test_a_barrier_orders_shared_memory_and_without_it_warps_race(card):
    body = """
        .shared .align 4 .b8 tile[1024];
        mov.u32 %r3, tile; mad.lo.u32 %r4, %thread, 4, %r3; st.shared.u32 [%r4], %index;
        {}
        sub.u32 %r5, 255, %thread; mad.lo.u32 %r4, %r5, 4, %r3; ld.shared.u32 %r2, [%r4];
    """
    expected = np.arange(2048).reshape(8, 256)[:, ::-1].ravel()
    np.testing.assert_array_equal(card.run(body.format("bar.sync 0;") + STORE, blocks=8, threads=256), expected)
    assert (card.run(body.format("") + STORE, blocks=8, threads=256) != expected).any()


def test_a_call_with_a_constant_table_and_a_generic_pointer_to_local_memory(card):
    outside = """
        .const .align 4 .u32 table[2] = {7, 9};
        .func (.param .b32 result) look_up(.param .b64 where) {
            .reg .b32 %a, %b; .reg .b64 %pointer;
            ld.param.b64 %pointer, [where]; ld.u32 %a, [%pointer]; ld.const.u32 %b, [table+4];
            add.u32 %a, %a, %b; st.param.b32 [result], %a; ret;
        }
    """
    body = """
        .local .align 4 .b8 own[8];
        st.local.u32 [own+4], %thread; mov.u64 %d0, own; cvta.local.u64 %d0, %d0; add.u64 %d0, %d0, 4;
        { .param .b64 given; .param .b32 got;
          st.param.b64 [given], %d0; call.uni (got), look_up, (given); ld.param.b32 %r2, [got]; }
    """
    np.testing.assert_array_equal(card.run(body + STORE, outside=outside), LANES + 9)


@pytest.mark.parametrize("code", ["mul24.lo.u32 %r2, %r0, %r1;", "add.sat.s32 %r2, %r0, %r1;", "bar.sync 1, 32;"])
def test_what_it_does_not_know_is_a_loud_error(card, capfd, code):
    with card.fails("NOT_SUPPORTED"):
        card.kernel(code)
    assert f"emulated-cuda: in the instruction {code.split()[0]}" in capfd.readouterr().err


def test_ptx_that_ptxas_rejects_is_refused(card, capfd):
    with card.fails("INVALID_PTX"):
        card.kernel("add.u32 %r2, %d0, %h0;")
    assert "ptxas rejects" in capfd.readouterr().err
