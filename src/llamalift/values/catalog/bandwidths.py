"""How fast each card reads its own memory."""

import re

from llamalift.values.catalog.cards import CARDS
from llamalift.values.catalog.gpus import find_card, is_slice, split_size

# The makers' peak figures, in GB a second. Where editions of one card differ, as those of the RTX
# PRO 6000 do, it is the fastest one's, since the figure serves as a ceiling.
_TABLE = """
    k80:240 p4:192 p40:346 p100:732 p100-12gb:549 v100:900 v100-32gb:900 v100s:1134 t4:320 t4g:320
    a2:200 a10:600 a10g:600 a16:200 a30:933 a40:696 l4:300 l20:864 l40:864 l40s:864
    a100-pcie-40gb:1555 a100-sxm-40gb:1555 a100-pcie-80gb:1935 a100-sxm-80gb:2039
    a800-pcie-40gb:1555 a800-sxm-40gb:1555 a800-pcie-80gb:1935 a800-sxm-80gb:2039
    h100-pcie-80gb:2000 h100-sxm-80gb:3350 h100-nvl:3900 h200-sxm:4800 h200-nvl:4800
    h800-pcie-80gb:2000 h800-sxm-80gb:3350 h20:4000 h20-3e:4800 gh200:4000 gh200-144gb:4900
    b200:8000 b300:8000 gb200:8000 gb300:8000 gb10:273

    quadro-rtx-4000:416 quadro-rtx-5000:448 quadro-rtx-6000:672 quadro-rtx-8000:672
    rtx-a2000:288 rtx-a2000-12gb:288 rtx-a4000:448 rtx-a4500:640 rtx-a5000:768 rtx-a5500:768
    rtx-a6000:768 rtx-2000-ada:224 rtx-4000-ada:360 rtx-4500-ada:432 rtx-5000-ada:576
    rtx-5880-ada:960 rtx-6000-ada:960 rtx-pro-2000:288 rtx-pro-4000:672 rtx-pro-4500:896
    rtx-pro-5000:1344 rtx-pro-5000-72gb:1344 rtx-pro-6000-blackwell:1792

    gtx-1070:256 gtx-1070-ti:256 gtx-1080:352 gtx-1080-ti:484 titan-xp:548 titan-v:653
    titan-rtx:672 rtx-2060:336 rtx-2060-12gb:336 rtx-2060-super:448 rtx-2070:448
    rtx-2070-super:448 rtx-2080:448 rtx-2080-super:496 rtx-2080-ti:616 rtx-2080-ti-22gb:616
    rtx-3050:224 rtx-3060:360 rtx-3060-8gb:240 rtx-3060-ti:608 rtx-3070:448 rtx-3070-ti:608
    rtx-3080:760 rtx-3080-12gb:912 rtx-3080-ti:912 rtx-3090:936 rtx-3090-ti:1008
    rtx-4060:272 rtx-4060-ti:288 rtx-4060-ti-16gb:288 rtx-4070:504 rtx-4070-super:504
    rtx-4070-ti:504 rtx-4070-ti-super:672 rtx-4080:717 rtx-4080-super:736 rtx-4090:1008
    rtx-4090-d:1008 rtx-4090-48gb:1008 rtx-4090-d-48gb:1008 rtx-5050:320 rtx-5060:448
    rtx-5060-ti:448 rtx-5060-ti-16gb:448 rtx-5070:672 rtx-5070-ti:896 rtx-5080:960 rtx-5090:1792
    rtx-5090-d:1792

    rtx-3070-laptop:448 rtx-3070-ti-laptop:448 rtx-3080-laptop:448 rtx-3080-laptop-16gb:448
    rtx-3080-ti-laptop:512 rtx-4060-laptop:256 rtx-4070-laptop:256 rtx-4080-laptop:432
    rtx-4090-laptop:576 rtx-5050-laptop:384 rtx-5060-laptop:384 rtx-5070-laptop:384
    rtx-5070-ti-laptop:672 rtx-5080-laptop:896 rtx-5090-laptop:896

    mi50:1024 mi50-32gb:1024 mi60:1024 mi100:1229 mi210:1638 mi250:1638 mi250x:1638 mi300a:5300
    mi300x:5300 mi325x:6000 mi350x:8000 mi355x:8000 radeon-vii:1024 rx-6700-xt:384 rx-6800:512
    rx-6800-xt:512 rx-6900-xt:512 rx-6950-xt:576 rx-7600:288 rx-7600-xt:288 rx-7700-xt:432
    rx-7800-xt:624 rx-7900-gre:576 rx-7900-xt:800 rx-7900-xtx:960 rx-9060-xt:320
    rx-9060-xt-16gb:320 rx-9070:640 rx-9070-xt:640 radeon-pro-w6800:512 radeon-pro-w7800:576
    radeon-pro-w7900:864 radeon-ai-pro-r9700:640
"""
GB_A_SECOND = {slug: int(gb) for slug, _, gb in (each.partition(":") for each in _TABLE.split())}
# nvidia-smi tells the SXM edition from the slower PCIe one only by its kind of memory. `find_card`
# must go on giving the PCIe one for that name, since lock files hold what it gave.
_H100_SXM = re.compile(r"(?i)\bh100\W+80 ?gb\W+hbm3\b")


def bandwidth_of(name: str, mib: int | None = None) -> int | None:
    """Return the GB a second of the card that a name means, or None if they are not known.

    `mib` tells a card's sizes apart. A MIG slice has the card's bandwidth by its share of the
    memory, and a virtual GPU has all of it whenever its turn comes.
    """
    whole, *part = re.split(r"(?i)\b(?=mig\b|vgpu\b)", _H100_SXM.sub("h100-sxm-80gb", name))
    card = find_card(whole.strip(" -"))
    if mib and not is_slice(name):
        card = find_card(f"{whole} {round(mib / 1024)}gb") or card
    if card is None or card not in GB_A_SECOND:
        return None
    slice_gb = split_size(part[0])[1] if part and part[0].lower().startswith("mig") else None
    share = min(1, slice_gb / round(CARDS[card].mib / 1024)) if slice_gb else 1
    return round(GB_A_SECOND[card] * share)
