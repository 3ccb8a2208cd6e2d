"""A private file is one that no other user can have written."""

import os

import pytest

from pulsejit.system.privacy import admits_only, create_private, is_private

ME, OTHER = "S-1-5-21-1-2-3-1001", "S-1-5-21-1-2-3-1002"


@pytest.mark.parametrize(
    ("security", "expected"),
    [
        (f"O:{ME}D:P(A;;FA;;;{ME})", True),
        (f"O:BAD:AI(A;ID;FA;;;SY)(A;ID;FA;;;BA)(A;ID;FA;;;{ME})", True),
        (f"O:{ME}D:PAI(D;;FA;;;{OTHER})(A;;FA;;;OW)", True),
        (f"O:{OTHER}D:P(A;;FA;;;{ME})", False),  # an owner can change the list
        (f"O:{ME}D:P(A;;FA;;;{ME})(A;;FW;;;{OTHER})", False),
        (
            f"O:{ME}D:AI(A;ID;FA;;;{ME})(A;ID;0x1301bf;;;AU)",
            False,
        ),  # as under C:\, for all who have signed in
        (f"O:{ME}D:(A;;FA;;;{ME})(XA;;FA;;;WD;(Member_of {{SID(BU)}}))", False),
        (f"O:{ME}D:NO_ACCESS_CONTROL", False),
        (f"O:{ME}", False),
    ],
)
def test_access_control_lists(security, expected):
    assert admits_only(ME, security) == expected


def test_a_private_file_and_one_that_anyone_can_write(tmp_path):
    private, public = tmp_path / "private", tmp_path / "public"
    create_private(private)
    if os.name == "nt":
        from pulsejit.system import windows

        windows.create_file(public, "D:P(A;;FA;;;WD)")
    else:
        public.touch()
        public.chmod(0o666)
    for path in (private, public):
        with path.open("rb") as file:
            assert is_private(file.fileno()) == (path == private)
    with pytest.raises(FileExistsError):
        create_private(public)
