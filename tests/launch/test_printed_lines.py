"""How `--printed` cuts a stream into lines, and reads their numbers."""

import io

from tb_lr_plugin._launch.scores import PrintedLines


def test_a_line_ends_at_a_newline_or_a_carriage_return_however_it_is_written():
    stream, found = io.StringIO(), []
    PrintedLines([r"loss (?P<loss>\S+)(?: top1 (?P<top1>\S+))?"], found.append).patch(stream)
    pieces = ["lo", "ss 1", "\n", "loss 2,\rloss 3 top1 9%\r\n", "loss n/a top1 8\n", "loss 4"]
    assert [stream.write(piece) for piece in pieces] == list(map(len, pieces))
    assert found == [{"loss": 1}, {"loss": 2}, {"loss": 3, "top1": 9}, {"top1": 8}]
    assert stream.getvalue() == "".join(pieces)
