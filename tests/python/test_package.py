"""What the installed package says of itself."""

import importlib.metadata
import re

from support import ROOT

INSTALLED = importlib.metadata.distribution("hostlink")


def test_the_description_has_no_link_that_a_package_index_cannot_follow():
    description = INSTALLED.metadata["Description"]
    assert "hostlink.to_device" in description
    assert re.findall(r"\]\((?!https://)[^)]*\)", description) == []


def test_it_has_the_notice_of_each_library_that_is_linked_in():
    names = {each.name for each in INSTALLED.files if "licenses" in each.parts}
    table = (ROOT / "licenses/README.md").read_text()
    assert names == {"LICENSE", "README.md", *re.findall(r"`(\S+\.txt)`", table)}
    required = re.findall(
        r"^hostlink_require\w*\((\w+)", (ROOT / "cmake/dependencies.cmake").read_text(), re.M
    )
    known_as = {"hwy": "highway", "isal": "isa-l", "nlohmann_json": "nlohmann/json"}
    assert len(required) > 5
    assert [
        each for each in required if known_as.get(each, each.lower()) not in table.lower()
    ] == []
