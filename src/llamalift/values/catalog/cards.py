"""The table of GPUs: each card's memory, compute capability and other names."""

from typing import NamedTuple


class Card(NamedTuple):
    """One model of GPU."""

    mib: int
    capability: str | None
    """CUDA's compute capability. AMD's cards have none."""
    nominal_gb: int | None = None


ECC_SHARE = 0.937
"""Of its nominal memory, what a card reports with ECC on: 46,068 MiB of 48 GB."""
_SHARE = 0.994
"""The same without ECC: 8,144 MiB of 8 GB."""

# Memory is what nvidia-smi reports as the total. Where reports differ (ECC on or off), the lower.
# A name that fits one of these means it before any other card, since lock files rely on that.
USUAL = {
    "v100": Card(16130, "7.0"),
    "t4": Card(15360, "7.5"),
    "a10": Card(23028, "8.6"),
    "a10g": Card(23028, "8.6"),
    "l4": Card(23034, "8.9"),
    "l40": Card(46068, "8.9"),
    "l40s": Card(46068, "8.9"),
    "rtx-4090": Card(23028, "8.9"),
    "rtx-5090": Card(32607, "12.0"),
    "rtx-a6000": Card(46068, "8.6"),
    "rtx-6000-ada": Card(46068, "8.9"),
    "rtx-pro-4500": Card(32623, "12.0"),
    "rtx-pro-6000-blackwell": Card(97887, "12.0"),
    "a100-pcie-40gb": Card(40960, "8.0"),
    "a100-sxm-40gb": Card(40960, "8.0"),
    "a100-pcie-80gb": Card(81920, "8.0"),
    "a100-sxm-80gb": Card(81920, "8.0"),
    "h100-pcie-80gb": Card(81559, "9.0"),
    "h100-sxm-80gb": Card(81559, "9.0"),
    "h100-nvl": Card(90191, "9.0"),  # On the safe side: ECC_SHARE of 94 GB.
    "h200-sxm": Card(143771, "9.0"),
    "h200-nvl": Card(143771, "9.0"),
    "gh200": Card(97871, "9.0"),
    "b200": Card(183359, "10.0"),
    "b300": Card(275040, "10.3", 288),
}
_REPORTED = {
    "k80": Card(11441, "3.7"),
    "gb10": Card(122502, "12.1", 128),
    "gb200": Card(189471, "10.0"),
    "gb300": Card(284208, "10.3"),
    "gb300-station": Card(256703, "10.3"),
}
# By compute capability, each card with its nominal GB. Where a card comes in several sizes, the
# plain name is the first edition, or the smaller of two that came out together. One under 8 GB is
# here only so that it is not taken for its larger edition. A board of several GPUs (K80, M10, M60,
# A16, MI250) has the size of one, as the host sees it.
_WITHOUT_ECC = {
    "5.0": "m10:8",
    "5.2": "gtx-titan-x:12",
    "6.0": "p100:16 p100-12gb:12 quadro-gp100:16",
    "6.1": """
        gtx-1070:8 gtx-1070-ti:8 gtx-1080:8 gtx-1080-ti:11 titan-x-pascal:12 titan-xp:12
        p102-100:10 p104-100:8 quadro-p4000:8 quadro-p4200:8 quadro-p5200:16
    """,
    "7.0": "v100-32gb:32 v100s:32 titan-v:12 quadro-gv100:32",
    "7.5": """
        rtx-2060:6 rtx-2060-12gb:12 rtx-2060-super:8 rtx-2070:8 rtx-2070-super:8 rtx-2080:8
        rtx-2080-super:8 rtx-2080-ti:11 rtx-2080-ti-22gb:22 titan-rtx:24 quadro-rtx-4000:8
        t1000:4 t1000-8gb:8 cmp-40hx:8 cmp-50hx:10
    """,
    "8.0": """
        a30:24 a100x:80 a800-pcie-40gb:40 a800-pcie-80gb:80 a800-sxm-40gb:40 a800-sxm-80gb:80
        cmp-170hx:8
    """,
    "8.6": """
        rtx-3050:8 rtx-3060:12 rtx-3060-8gb:8 rtx-3060-ti:8 rtx-3070:8 rtx-3070-ti:8 rtx-3080:10
        rtx-3080-12gb:12 rtx-3080-20gb:20 rtx-3080-ti:12 rtx-3090:24 rtx-3090-ti:24
        rtx-3070-laptop:8 rtx-3070-ti-laptop:8 rtx-3080-laptop:8 rtx-3080-laptop-16gb:16
        rtx-3080-ti-laptop:16 rtx-a1000:8 rtx-a2000-laptop:4 rtx-a2000-laptop-8gb:8
        rtx-a3000-laptop:6 rtx-a3000-laptop-12gb:12 rtx-a4000-laptop:8 cmp-70hx:8 cmp-90hx:10
    """,
    "8.9": """
        rtx-4060:8 rtx-4060-ti:8 rtx-4060-ti-16gb:16 rtx-4070:12 rtx-4070-super:12 rtx-4070-ti:12
        rtx-4070-ti-super:16 rtx-4080:16 rtx-4080-super:16 rtx-4080-super-32gb:32
        rtx-4060-laptop:8 rtx-4070-laptop:8 rtx-4080-laptop:12 rtx-4090-laptop:16
        rtx-2000-ada-laptop:8
    """,
    "9.0": """
        h20:96 h20-3e:141 h800-pcie-80gb:80 h800-sxm-80gb:80 h800-nvl:94 h100-sxm-96gb:96
        gh200-144gb:144
    """,
    "12.0": """
        rtx-5050:8 rtx-5060:8 rtx-5060-ti:8 rtx-5060-ti-16gb:16 rtx-5070:12 rtx-5070-ti:16
        rtx-5080:16 rtx-5090-d:32 rtx-5090-d-v2:24 rtx-5050-laptop:8 rtx-5060-laptop:8
        rtx-5070-laptop:8 rtx-5070-ti-laptop:12 rtx-5080-laptop:16 rtx-5090-laptop:24
        rtx-pro-2000:16 rtx-pro-4000:24 rtx-pro-5000:48 rtx-pro-5000-72gb:72 rtx-pro-5500:84
        rtx-6000-d:84 rtx-pro-1000-laptop:8 rtx-pro-2000-laptop:8 rtx-pro-3000-laptop:12
        rtx-pro-4000-laptop:16 rtx-pro-5000-laptop:24
    """,
    None: """
        mi25:16 mi50:16 mi50-32gb:32 mi60:32 mi100:32 mi210:64 mi250:64 mi250x:64 mi300x:192
        mi308x:192 mi325x:256 mi350p:144 mi350x:288 mi355x:288 mi455x:432
        radeon-vii:16 rx-5700:8 rx-5700-xt:8 rx-6600:8 rx-6600-xt:8 rx-6650-xt:8 rx-6700:10
        rx-6700-xt:12 rx-6750-xt:12 rx-6750-gre:10 rx-6750-gre-12gb:12 rx-6800:16 rx-6800-xt:16
        rx-6900-xt:16 rx-6950-xt:16 rx-7600:8 rx-7600-xt:16 rx-7650-gre:8 rx-7700:16 rx-7700-xt:12
        rx-7800-xt:16 rx-7900-gre:16 rx-7900-xt:20 rx-7900-xtx:24 rx-9060:8 rx-9060-xt:8
        rx-9060-xt-16gb:16 rx-9070:16 rx-9070-gre:12 rx-9070-xt:16
        radeon-pro-w6600:8 radeon-pro-w7500:8 radeon-pro-w7600:8
    """,
}
# ECC takes its room from these cards' memory, or the host's own system does (Jetson, MI300A).
_WITH_ECC = {
    "3.5": "k40:12",
    "5.2": "m40:12 m40-24gb:24 m60:8 quadro-m4000:8 quadro-m5000:8 quadro-m6000:12",
    "6.1": "p4:8 p40:24 quadro-p5000:16 quadro-p6000:24",
    "7.2": "jetson-agx-xavier:32",
    "7.5": "t4g:16 t10:16 quadro-rtx-5000:16 quadro-rtx-6000:24 quadro-rtx-8000:48",
    "8.6": """
        a2:16 a16:16 a10m:20 a40:48 rtx-a2000:6 rtx-a2000-12gb:12 rtx-a4000:16 rtx-a4500:20
        rtx-a5000:24 rtx-a5500:24 rtx-a4500-laptop:16 rtx-a5000-laptop:16 rtx-a5500-laptop:16
    """,
    "8.7": """
        jetson-orin-nano:8 jetson-orin-nx:8 jetson-orin-nx-16gb:16 jetson-agx-orin:32
        jetson-agx-orin-64gb:64
    """,
    "8.9": """
        l2:24 l20:48 rtx-4090-d:24 rtx-4090-48gb:48 rtx-4090-d-48gb:48 rtx-2000-ada:16
        rtx-4000-ada:20 rtx-4500-ada:24 rtx-5000-ada:32 rtx-5880-ada:48 rtx-3000-ada-laptop:8
        rtx-3500-ada-laptop:12 rtx-4000-ada-laptop:12 rtx-5000-ada-laptop:16
    """,
    "11.0": "jetson-agx-thor:128",
    None: """
        mi300a:128 radeon-pro-v620:32 radeon-pro-v710:28 radeon-pro-w6800:32 radeon-pro-w7700:16
        radeon-pro-w7800:32 radeon-pro-w7800-48gb:48 radeon-pro-w7900:48 radeon-ai-pro-r9600d:32
        radeon-ai-pro-r9700:32
    """,
}
OTHER_WORDS = {
    "a16": "64gb",
    "a800-pcie-40gb": "active",
    "b300": "ac pc",
    "gb10": "dgx spark",
    "gb300-station": "dgx",
    "gh200": "grace 120gb 480gb",
    "h100-sxm-80gb": "mega",
    "k80": "24gb",
    "mi250": "128gb",
    "mi250x": "128gb mi250",
    "mi300x": "mi300",
    "rtx-2000-ada": "2000e",
    "rtx-a4000": "a4000h",
    "rtx-pro-6000-blackwell": "ws wk s se",
    "rx-9060-xt-16gb": "lp",
    "radeon-pro-w7900": "dual slot",
}
"""Words that a card's name may hold beside those of its slug."""


def _listed(table: dict[str | None, str], share: float) -> dict[str, Card]:
    return {
        slug: Card(int(int(gb) * 1024 * share), capability, int(gb))
        for capability, entries in table.items()
        for slug, _, gb in (entry.partition(":") for entry in entries.split())
    }


CARDS = USUAL | _REPORTED | _listed(_WITHOUT_ECC, _SHARE) | _listed(_WITH_ECC, ECC_SHARE)
