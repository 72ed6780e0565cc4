import pytest

from llamalift.cli.render.choosing.offers import show_offers
from llamalift.cli.render.output import Output
from llamalift.values.clouds import CLOUDS
from llamalift.values.machine import Offer
from llamalift.workflows.offers import ListedOffer, OffersResult
from tests.standins.cloud import Refusal
from tests.standins.quantacloud import offer
from tests.support.gguf.hollow import write_hollow


@pytest.fixture
def offers(user, tmp_path):
    write_hollow(tmp_path / "m.gguf", "Llama-3.3-70B")
    return lambda *words: user.run("offers", *words, "--json", cwd=tmp_path)


def prices(result):
    return [each["price"] for each in result.ok().json["offers"]]


def test_public_offers_are_listed_with_no_project_or_key(offers, cloud, user):
    del user.env[cloud.KEY_VARIABLE]
    result = offers()
    assert prices(result) == [0.4, 0.48, 0.79, 0.96, 2.59]
    assert {(each["in_stock"], each["fits"]) for each in result.json["offers"]} == {(True, None)}
    assert [each["cloud"] for each in result.json["left_out"]] == list(CLOUDS)[1:]
    assert "export it as LAMBDA_API_KEY" in result.stderr


def test_a_tier_adds_private_hosts(offers, clouds):
    clouds("runpod")
    words = ("--cloud", "runpod", "--gpu", "4090")
    assert prices(offers(*words)) == [0.89]
    assert prices(offers(*words, "--tier", "community")) == [0.34, 0.89]


def test_two_letters_name_each_region_that_begins_so(offers, clouds):
    clouds("runpod")
    result = offers("--cloud", "runpod", "--region", "EU").ok()
    assert {each["region"] for each in result.json["offers"]} == {"eu-ro-1"}  # not eur-is-1
    assert "misspelt" not in result.stderr


def test_what_the_model_fits_comes_first(offers, cloud):
    result = offers("m.gguf", "--context", "64k")
    assert prices(result) == [0.96, 2.59, 0.4, 0.48, 0.79]
    two, _, _, one, _ = result.json["offers"]
    assert (two["fits"], one["fits"], one["longest_context"]) == (True, False, 21248)
    assert "1 x RTX A6000 has 45.0" in one["why_not"]
    assert "to 21,248" in result.stderr


def test_two_cards_have_the_ceiling_of_one(offers, cloud):
    result = offers("m.gguf", "--gpu", "a6000").ok()
    expected = round(768e9 / result.json["model"]["active_bytes"], 1)
    assert [each["ceiling_tokens_per_second"] for each in result.json["offers"]] == [expected] * 2
    assert "Ceiling is the most tokens a second" in result.stderr


def test_a_card_that_cannot_be_set_up_does_not_fit(offers, cloud):
    cloud.offers = [offer("mi300x", "MI300X", 192, 2)]
    (listed,) = offers("m.gguf").ok().json["offers"]
    assert (listed["fits"], "set up for NVIDIA" in listed["why_not"]) == (False, True)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--prefer", "speed", "--max-price", "$0.90"], [0.79, 0.4, 0.48]),
        (["--gpus", "2"], [0.96]),
        (["--region", "mars"], []),
    ],
)
def test_flags_narrow_and_order_the_list(offers, cloud, words, expected):
    assert prices(offers(*words)) == expected


def test_a_cloud_that_refuses_does_not_hide_the_others(offers, cloud, clouds):
    clouds("lambda")
    key = cloud.variables[cloud.KEY_VARIABLE]
    cloud.faults[0] = [Refusal(403, "forbidden", f"{key} is suspended")]
    result = offers().ok()
    assert {each["cloud"] for each in result.json["offers"]} == {"lambda"}
    assert "quantacloud is left out. QuantaCloud refused the request: [hidden]" in result.stderr


def test_the_stock_of_aws_is_not_claimed(offers, clouds):
    clouds("aws")
    result = offers("--cloud", "aws", "--gpu", "l4").ok()
    assert {each["in_stock"] for each in result.json["offers"]} == {None}


def test_it_fails_if_no_cloud_can_be_asked(offers):
    offers("--cloud", "lambda", "--cloud", "aws").fails(1, "LAMBDA_API_KEY", "aws login")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--cloud", "local"], "nothing is rented on local"),
        (["--prefer", "sped"], "--prefer: sped is not supported. Did you mean speed?"),
        (["--gpu", "a600"], "--gpu: a600 is not a GPU"),
        (["--kv-type", "q8_0"], "--kv-type sizes a model"),
    ],
)
def test_a_bad_flag_is_named(offers, cloud, words, message):
    offers(*words).fails(2, message)


def test_a_slice_is_marked_unless_it_is_named(offers, cloud):
    result = offers().ok()
    (part,) = [each for each in result.json["offers"] if each["only_if_named"]]
    assert f"{part['gpu_name']} *" in result.stderr
    assert f"only if --gpu or machine.gpu is {part['gpu']}." in result.stderr
    (named,) = offers("--gpu", part["gpu"]).ok().json["offers"]
    assert named["only_if_named"] is False


def test_an_unlisted_region_is_named_beside_those_that_are_listed(offers, cloud):
    doubt = "nowhere is misspelt or sold out: there are offers only in us-east-1."
    assert doubt in offers("--region", "nowhere").ok().stderr


def test_too_little_ram_is_said_and_no_ceiling_is_explained(offers, cloud):
    cloud.offers = [offer("rtx-a6000", "RTX A6000", 48, 0.48)]
    cloud.offers[0]["specs"]["ram"] = 8
    said = offers("m.gguf", "--gpu-layers", "1").ok().stderr
    assert "no: RAM" in said
    assert "GiB of RAM; 1 x RTX A6000 has 7.5." in said
    assert "Ceiling is" not in said


def test_one_line_says_what_a_clouds_prices_go_by(capsys):
    t4 = {"id": "t4", "gpu": "t4", "gpu_name": "T4", "gpus": 1, "gpu_mib": 15360}
    listed = [
        ListedOffer(Offer(**t4, cloud="aws", region="r", price=0.5, price_basis=basis))
        for basis in ("a list", "a table")
    ]
    show_offers(Output(), OffersResult(listed, None, {}, [], None))
    assert [line for line in capsys.readouterr().out.splitlines() if "Prices" in line] == [
        "Prices on aws leave out disk and traffic, and go by a list or a table."
    ]
