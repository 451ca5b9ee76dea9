"""Which colour each run gets."""

from tb_lr_plugin._server.palette import Palette


def test_colours_do_not_depend_on_which_runs_were_read_first_and_stay_when_more_come():
    palette = Palette()
    palette.add(["c"])
    palette.add(["b", "c", "d"])
    palette.hand_out([])
    assert [palette.swatch(run) for run in "bcd"] == [0, 1, 2]

    palette.add(["a", "b", "c", "d"])
    palette.hand_out([])
    assert [palette.swatch(run) for run in "bcda"] == [0, 1, 2, 3]
