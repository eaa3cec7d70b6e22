from tenon.cli import display
from tenon.progress import Stage

NAME = "[bold]node[/red]\x1b[2J"
SHOWN = r"[bold]node[/red]\x1b[2J"


def show(capsys):
    with display.Display() as progress:
        progress(Stage("kernels", NAME, 1, 4, None))
        progress(Stage("kernels", "built 4", 4, 4, 1.5))
    out, err = capsys.readouterr()
    assert out == ""
    return err


def test_plain_lines_report_ends_and_slow_work(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    assert show(capsys).split() == ["kernels", "1.50", "s", "built", "4"]
    monkeypatch.setattr(display, "_PLAIN_INTERVAL", 0)
    assert show(capsys).splitlines()[0].split() == ["kernels", "1/4", SHOWN]


def test_a_terminal_gets_a_bar_with_names_as_text(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    err = show(capsys)
    assert SHOWN in err
    assert "\x1b[2J" not in err
    assert "\x1b[?25h" in err, "the cursor is shown again"
    assert err.endswith("built 4\n")
