"""Each of the simulator's checks, on a small kernel that passes until one piece of it is changed.

Line n of a kernel is line n of test.tile, and an expected report starts with the line it must blame.
"""

from dataclasses import dataclass, field

import numpy as np
import pytest
from simulator import BAD_ARGUMENT, REPORT, Map, SimError, kernel, run

WORDS = np.arange(2048, dtype=np.uint32)
WAIT = "{{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared.b64 done, [{}], {}; @!done bra AGAIN; }}".format
CLUSTER_BARRIER = "barrier.cluster.arrive; barrier.cluster.wait;"
OUTPUT = "mad.wide.u32 %x9, %t, 4, %p1; st.global.u32 [%x9], %r9;"


@dataclass
class Case:
    """%p0 holds WORDS, %p1 takes a word from each thread, and %p2 maps WORDS in boxes of 8 x 32."""

    body: str
    result: object
    mutations: list
    launch: dict = field(default_factory=dict)

    def run(self, body, seed):
        launch = {"block": 64, "shared": 8192, **self.launch}
        out = np.zeros(*launch.pop("out", (launch["block"], np.uint32)))
        tensor = Map(WORDS.reshape(-1, 32).copy(), (8, 32))
        run(kernel(body, 2, 1, launch.pop("target", "sm_90a")), WORDS.copy(), out, tensor, seed=seed, **launch)
        return out


CASES = {}

CASES["exchange"] = Case(
    f"""mad.lo.u32 %r0, %t, 4, %s; xor.b32 %r1, %r0, 128; xor.b32 %r2, %r0, 4;
    st.shared.u32 [%r0], %t;
    bar.sync 0;
    ld.shared.u32 %r3, [%r1];
    bar.sync 1, 64;
    st.shared.u32 [%r0], %r3;
    bar.warp.sync -1;
    ld.shared.u32 %r9, [%r2];
    {OUTPUT}""",
    np.arange(64) ^ 33,
    [
        ("bar.sync 0;", "", r"[24]: (race|uninitialised)"),
        ("bar.sync 1, 64;", "", r"[46]: race on shared memory"),
        ("bar.warp.sync -1;", "", r"8: race.*different lanes"),
        ("bar.sync 1, 64;", "shr.u32 %r4, %t, 5; bar.sync %r4, 64;", r"5: deadlock.*barrier 0.*barrier 1"),
        ("bar.warp.sync -1;", "elect.sync _|%q0, -1; @%q0 bar.warp.sync -1;", r"7: lanes 0xfffffffe must run"),
        ("%r3, [%r1]", "%r3, [%r1+256]", r"4: uninitialised read"),
        ("%r3, [%r1]", "%r3, [%r1+8192]", r"4: out-of-bounds access to shared"),
        ("%r3, [%r1]", "%r3, [%r1+2]", r"4: misaligned"),
        ("[%x9]", "[%x9+4]", r"9: out-of-bounds.* 4 bytes at offset 256 of an allocation of 256"),
        ("bar.sync 0;", "SPIN: bra SPIN;", r"3: the kernel seems to hang"),
        ("bar.sync 0;", "trap;", r"3: the kernel trapped"),
    ],
)

CASES["bytes"] = Case(
    f"""and.b32 %r0, %t, 31; shr.u32 %r1, %t, 5; mad.lo.u32 %r2, %r0, 2, %s; add.u32 %r3, %r2, %r1;
    st.shared.u8 [%r3], %r1; st.shared.u32 [%s+64], 5;
    bar.sync 0;
    ld.shared.u16 %r9, [%r2]; {OUTPUT}""",
    256,
    [("u8 [%r3]", "u8 [%r2]", r"2: race"), ("[%s+64], 5", "[%s+64], %t", r"2: race")],
)

CASES["atomics"] = Case(
    f"""st.shared.v2.u32 [%s], {{0, 0}}; bar.sync 0; ld.volatile.shared.u32 %r0, [%s+4]; ld.shared.u32 %r0, [%s+4];
    red.shared.add.u32 [%s], 2; ld.volatile.shared.u32 %r1, [%s];
    bar.sync 1;
    ld.shared.u32 %r9, [%s]; {OUTPUT}""",
    128,
    [("bar.sync 1;", "", r"[24]: race")],
)

# %p1 ends after the first byte of this word.
CASES["bits of the last word"] = Case(
    """red.global.or.b32 [%p1+252], 0x31;
    bar.sync 0; red.global.and.b32 [%p1+252], 0xffffff0f;""",
    np.arange(253) == 252,
    [
        ("0x31", "0x131", r"1: out-of-bounds.* 2 bytes at offset 252 of an allocation of 253"),
        ("0xffffff0f", "0x0fffffff", r"2: out-of-bounds.* 4 bytes at offset 252"),
        ("252], 0x31", "256], 0", r"1: out-of-bounds"),
        ("252], 0x31", "250], 0x31", r"1: misaligned"),
    ],
    {"out": (253, np.uint8)},
)

CASES["cp.async"] = Case(
    f"""mad.lo.u32 %r0, %t, 16, %s; mad.wide.u32 %x0, %t, 16, %p0; xor.b32 %r1, %r0, 512;
    cp.async.cg.shared.global [%r0], [%x0], 16, 4; cp.async.commit_group;
    cp.async.ca.shared.global [%r0+1024], [%x0], 8; cp.async.commit_group;
    cp.async.wait_group 1;
    bar.sync 0;
    ld.shared.v2.u32 {{%r2, %r3}}, [%r1]; add.u32 %r9, %r2, %r3; {OUTPUT}""",
    4 * (np.arange(64) ^ 32),
    [("wait_group 1", "wait_group 2", r"6: race.*test.tile:2"), ("[%r1]", "[%r1+1024]", r"6: race.*test.tile:3")],
)

CASES["cp.async with an mbarrier"] = Case(
    f"""setp.eq.u32 %q0, %t, 0; @%q0 mbarrier.init.shared.b64 [%s+4096], 64;
    bar.sync 0;
    mad.lo.u32 %r0, %t, 4, %s; mad.wide.u32 %x0, %t, 4, %p0; cp.async.ca.shared.global [%r0], [%x0], 4;
    cp.async.mbarrier.arrive.noinc.shared.b64 [%s+4096];
    {WAIT("%s+4096", 0)}
    xor.b32 %r1, %r0, 128; ld.shared.u32 %r9, [%r1]; {OUTPUT}""",
    np.arange(64) ^ 32,
    [
        ("cp.async.mbarrier.arrive.noinc.shared.b64", "mbarrier.arrive.shared.b64 _,", r"6: race"),
        (".noinc", "", r"5: deadlock.*lacks 64 of 64 arrivals"),
        ("bar.sync 0;", "", r"4: (race on the mbarrier|there is no mbarrier)"),
    ],
)

# Warp 1 streams six boxes through a ring of two slots, and warp 0 sums a word of each.
RING_SLOT = "and.b32 %r1, %r0, 1; mad.lo.u32 %r2, %r1, 8, %s; mad.lo.u32 %r3, %r1, 1024, %s; bfe.u32 %r4, %r0, 1, 1;"
CASES["ring"] = Case(
    f"""setp.lt.u32 %q0, %t, 4; mad.lo.u32 %r0, %t, 8, %s; @%q0 mbarrier.init.shared.b64 [%r0+4096], 1;
    bar.sync 0; mov.u32 %r0, 0; mov.u32 %r9, 0; elect.sync _|%q1, -1; setp.lt.u32 %q0, %t, 32; @%q0 bra CONSUME;
    @!%q1 bra END; PRODUCE: {RING_SLOT} xor.b32 %r4, %r4, 1; shl.b32 %r5, %r0, 3;
    {WAIT("%r2+4112", "%r4")}
    mbarrier.arrive.expect_tx.shared.b64 _, [%r2+4096], 1024;
    cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes [%r3], [%p2, {{0, %r5}}], [%r2+4096];
    add.u32 %r0, %r0, 1; setp.lt.u32 %q0, %r0, 6; @%q0 bra PRODUCE; bra END; CONSUME: {RING_SLOT}
    {WAIT("%r2+4096", "%r4")}
    mad.lo.u32 %r5, %t, 4, %r3; ld.shared.u32 %r6, [%r5]; add.u32 %r9, %r9, %r6;
    bar.warp.sync -1; @%q1 mbarrier.arrive.shared.b64 _, [%r2+4112];
    add.u32 %r0, %r0, 1; setp.lt.u32 %q0, %r0, 6; @%q0 bra CONSUME; END: {OUTPUT}""",
    np.where(np.arange(64) < 32, 6 * np.arange(64) + 15 * 256, 0),
    [
        (WAIT("%r2+4112", "%r4"), "", r"5: too many arrivals"),
        (WAIT("%r2+4096", "%r4"), "", r"9: uninitialised"),
        ("xor.b32 %r4, %r4, 1;", "", r"[48]: deadlock.*test.tile:8: warp 0.*test.tile:4: warp 1.*lanes 0x1"),
        ("@%q1 mbarrier.arrive.shared.b64 _, [%r2+4112];", "", r"[48]: deadlock"),
        ("4096], 1024", "4096], 2048", r"[48]: deadlock.*0 of 1 arrivals and 1024 bytes"),
        ("bar.warp.sync -1;", "ld.shared.u32 %r6, [%r3+1024];", r"(10|6): (race|uninitialised)"),
        ("{0, %r5}", "{1, %r5}", r"6: the innermost coordinate"),
    ],
)

CASES["store"] = Case(
    f"""setp.eq.u32 %q0, %t, 0; mad.lo.u32 %r0, %t, 16, %s; st.shared.v4.u32 [%r0], {{%t, %t, %t, %t}};
    fence.proxy.async.shared::cta;
    bar.sync 0;
    @%q0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%p2, {{0, 0}}], [%s]; @%q0 cp.async.bulk.commit_group;
    @%q0 cp.async.bulk.wait_group.read 0; bar.sync 1;
    st.shared.u32 [%r0], 99; mov.u32 %r9, 1; {OUTPUT}""",
    1,
    [
        ("fence.proxy.async.shared::cta;", "", r"4: missing fence.proxy.async.*test.tile:1"),
        ("@%q0 cp.async.bulk.wait", "@!%q0 cp.async.bulk.wait", r"6: race.*test.tile:4.*in flight"),
        ("@%q0 cp.async.bulk.wait_group.read 0;", "ret;", r"5: the CTA exits while a bulk copy"),
    ],
)

CASES["cluster"] = Case(
    f"""setp.eq.u32 %q0, %t, 0; @%q0 mbarrier.init.shared.b64 [%s+4096], 1; mad.lo.u32 %r0, %t, 4, %s;
    {CLUSTER_BARRIER} mov.u32 %r1, %cluster_ctarank; xor.b32 %r1, %r1, 1;
    mapa.shared::cluster.u32 %r2, %r0, %r1; mapa.shared::cluster.u32 %r3, %s, %r1;
    st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r2], %t, [%r3+4096];
    @%q0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+4096], 256; {WAIT("%s+4096", 0)}
    st.shared.u32 [%r0+1024], 100; {CLUSTER_BARRIER} ld.shared.u32 %r4, [%r0];
    ld.shared::cluster.u32 %r5, [%r2+1024]; add.u32 %r9, %r4, %r5;
    {CLUSTER_BARRIER} {OUTPUT}""",
    np.arange(64) + 100,
    [
        (f"{CLUSTER_BARRIER} mov", "mov", r"[45]: (race on the mbarrier|there is no mbarrier)"),
        (WAIT("%s+4096", 0), "", r"[46]: (race|uninitialised)"),
        (f"{CLUSTER_BARRIER} {OUTPUT}", "", r"\d: the CTA may exit while a peer still needs it.*test.tile:7"),
    ],
    {"grid": 2, "cluster": 2},
)

MULTICAST = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
CASES["multicast"] = Case(
    f"""setp.eq.u32 %q0, %t, 0; @%q0 mbarrier.init.shared.b64 [%s+4096], 1; {CLUSTER_BARRIER}
    @%q0 mbarrier.arrive.expect_tx.shared.b64 _, [%s+4096], 2048;
    mov.u32 %r1, %cluster_ctarank; mad.lo.u32 %r2, %r1, 1024, %s; shl.b32 %r3, %r1, 3;
    @%q0 {MULTICAST} [%r2], [%p2, {{0, %r3}}], [%s+4096], 3;
    {WAIT("%s+4096", 0)}
    mad.lo.u32 %r0, %t, 32, %s; ld.shared.u32 %r9, [%r0]; {OUTPUT}""",
    8 * np.arange(64),
    [("4096], 2048", "4096], 1024", r"[46]: (race|uninitialised|the CTA)"), ("4096], 3", "4096], 1", r"5: deadlock")],
    {"grid": 2, "cluster": 2},
)

# With every input 1.0, a product over 16 gives 16.0.
FILL = "mad.lo.u32 %r0, %t, 16, %s; mov.b32 %r1, 0x3C003C00; st.shared.v4.b32 [%r0], {%r1, %r1, %r1, %r1};"
DESCRIPTOR = 1024 >> 4 | 128 >> 4 << 16 | 256 >> 4 << 32
WGMMA = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16"
CASES["wgmma"] = Case(
    f"""{FILL} bar.sync 0;
    fence.proxy.async; ld.shared.b32 %r2, [%s];
    wgmma.fence.sync.aligned;
    {WGMMA} {{%r4, %r5, %r6, %r7}}, {{%r2, %r2, %r2, %r2}}, {DESCRIPTOR}, 0, 1, 1, 0;
    wgmma.commit_group.sync.aligned; mov.b32 %r8, %r4;
    wgmma.wait_group.sync.aligned 0;
    cvt.rzi.u32.f32 %r9, %r8;
    bar.sync 1; st.shared.u32 [%r0], 0; {OUTPUT}""",
    16,
    [
        ("fence.proxy.async;", "", r"4: missing fence.proxy.async"),
        ("wgmma.fence.sync.aligned;", "", r"4: missing wgmma.fence"),
        (
            "wgmma.fence.sync.aligned;",
            "wgmma.fence.sync.aligned; or.b32 %r2, %r2, 0;",
            r"4: missing wgmma.fence.*tile:3",
        ),
        ("aligned 0;", "aligned 1;", r"7: register in flight.*accumulator.*test.tile:4"),
        ("mov.b32 %r8, %r4;", "mov.b32 %r2, 0;", r"5: register in flight.*A operand"),
        ("mov.b32 %r8, %r4;", "bar.sync 2; st.shared.u32 [%r0], 0;", r"5: race.*wgmma.wait_group"),
    ],
    {"block": 128},
)

CASES["setmaxnreg"] = Case(
    f"""setp.lt.u32 %q0, %t, 128; @%q0 setmaxnreg.dec.sync.aligned.u32 40;
    @!%q0 setmaxnreg.inc.sync.aligned.u32 232;
    mov.u32 %r9, 1; {OUTPUT}""",
    1,
    [("232", "240", r"2: deadlock.*from 168 registers a thread to 240")],
    {"block": 384},
)

BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
TENSOR_DESCRIPTOR = DESCRIPTOR | 1 << 46
CASES["tcgen05"] = Case(
    f"""{FILL} st.shared.v4.b32 [%r0+2048], {{%r1, %r1, %r1, %r1}}; fence.proxy.async;
    setp.eq.u32 %q0, %t, 0; setp.lt.u32 %q1, %t, 32; @%q0 mbarrier.init.shared.b64 [%s+4096], 1;
    @%q1 tcgen05.alloc.cta_group::1.sync.aligned.b32 [%s+4104], 32; bar.sync 0; ld.shared.u32 %r2, [%s+4104];
    @%q0 tcgen05.mma.cta_group::1.kind::f16 [%r2], {TENSOR_DESCRIPTOR}, {TENSOR_DESCRIPTOR}, 0x08020010, 0;
    @%q0 tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%s+4096];
    {WAIT("%s+4096", 0)} {AFTER} and.b32 %r3, %t, 96; mad.lo.u32 %r3, %r3, 65536, %r2;
    tcgen05.ld.sync.aligned.32x32b.x1.b32 {{%r4}}, [%r3+7]; tcgen05.wait::ld.sync.aligned; {BEFORE} bar.sync 0;
    @%q1 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r2, 32;
    cvt.rzi.u32.f32 %r9, %r4; {OUTPUT}""",
    16,
    [
        (AFTER, "", r"7: race on tensor memory.*after_thread_sync is missing"),
        (BEFORE, "", r"8: race on tensor memory.*test.tile:7"),
        ("tcgen05.wait::ld.sync.aligned;", "", r"8: race on tensor memory.*test.tile:7"),
        (WAIT("%s+4096", 0), "bar.sync 0;", r"7: race on tensor memory.*test.tile:4"),
        ("0x08020010, 0", "0x08020010, 1", r"4: uninitialised read of tensor memory"),
        ("0x08020010", "0x06020010", r"4: 0x6020010 is not a valid instruction descriptor"),
        ("[%r3+7]", "[%r2]", r"7: this warp reaches only lanes"),
        ("[%r3+7]", "[%r3+32]", r"7: out-of-bounds access to tensor memory"),
        ("@%q1 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r2, 32;", "", r"9: .*without freeing.*test.tile:3"),
    ],
    {"block": 128, "target": "sm_100a"},
)

CASES["poll"] = Case(
    f"""SPIN: ld.acquire.gpu.global.u32 %r9, [%p0+4]; setp.eq.u32 %q0, %r9, 0; @%q0 bra SPIN; {OUTPUT}""",
    1,
    [("[%p0+4]", "[%p0]", r"1: deadlock: this load polls")],
    {"block": 1},
)

# A test that fails must return, when nothing else can move, although it usually blocks.
CASES["peek"] = Case(
    f"""mbarrier.init.shared.b64 [%s], 1; mbarrier.test_wait.parity.shared.b64 %q0, [%s], 0; selp.u32 %r9, 5, 6, %q0;
    mbarrier.arrive.shared.b64 %x0, [%s]; mbarrier.test_wait.shared.b64 %q0, [%s], %x0; @%q0 add.u32 %r9, %r9, 1;
    {OUTPUT}""",
    7,
    [("mbarrier.arrive.", "st.shared.u32 [%s], 0; mbarrier.arrive.", r"2: there is no mbarrier")],
    {"block": 1},
)


@pytest.mark.parametrize("name", CASES)
def test_correct_kernel_passes(name):
    case = CASES[name]
    for seed in range(8):
        np.testing.assert_array_equal(case.run(case.body, seed), case.result)


@pytest.mark.parametrize(("name", "index"), [(name, i) for name in CASES for i in range(len(CASES[name].mutations))])
def test_mutation_is_reported(name, index):
    case = CASES[name]
    old, new, report = case.mutations[index]
    assert case.body.count(old) == 1
    for seed in range(3):
        with pytest.raises(SimError, match=rf"(?s)^test\.tile:{report}") as error:
            case.run(case.body.replace(old, new), seed)
        assert error.value.status == REPORT


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"grid": (1, 65536)}, "65536 CTAs along y is too large"),
        ({"block": (64, 32)}, "cannot run with 2048 threads"),
        ({"grid": 3, "cluster": 2}, "clusters of 2 cannot tile a grid of 3"),
        ({"shared": 232449}, "its target allows 232448"),
    ],
)
def test_bad_launch(launch, message):
    with pytest.raises(SimError, match=message) as error:
        run(kernel(""), **launch)
    assert error.value.status == BAD_ARGUMENT
