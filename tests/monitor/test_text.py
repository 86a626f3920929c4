import pytest
from dispatcher_monitor import text


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("blåbær 日本", "blåbær 日本"),
        ("\x1b[2Ja\nb\x9b", r"\x1b[2Ja\nb\x9b"),
        ("a\u202eb\ud800", r"a\u202eb\ud800"),
    ],
)
def test_control_characters_are_spelled_out(given, shown):
    assert text.printable(given) == shown


def test_long_text_is_cut_at_the_limit():
    assert text.printable("abcde", 5) == "abcde"
    assert text.printable("abcdef", 5) == "abcd…"
    assert text.printable("\0\0", 5) == r"\x00…"


def test_a_traceback_keeps_its_lines():
    assert text.printable_lines("a\r\n\tb\x1b\n") == "a\n    b\\x1b"


@pytest.mark.parametrize(
    ("given", "cell"),
    [
        ("user:1", "user:1"),
        ("=1+1", "'=1+1"),
        (" @SUM(1)", "' @SUM(1)"),
        ("\t=1", r"\t=1"),
        ("a;-1", "a;'-1"),
    ],
)
def test_a_csv_cell_is_never_a_formula(given, cell):
    assert text.csv_cell(given) == cell


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [
        (0, "0 s"),
        (0.00025, "250 µs"),
        (0.0015, "1.5 ms"),
        (0.9999, "1 s"),
        (42, "42 s"),
        (59.7, "1 min"),
        (250, "4 min 10 s"),
        (3599.9, "1 h"),
        (14520, "4 h 2 min"),
        (3 * 86400, "3 d"),
        (float("inf"), "forever"),
    ],
)
def test_durations_read_at_a_glance(seconds, shown):
    assert text.duration(seconds) == shown


def test_numbers_counts_and_sizes_read_at_a_glance():
    assert [text.number(n) for n in (0, 0.0342, 2.5, 9.96, 12400.4)] == [
        "0",
        "0.034",
        "2.5",
        "10",
        "12,400",
    ]
    assert [text.count(n, "event") for n in (1, 12400)] == ["1 event", "12,400 events"]
    assert [text.size(n) for n in (512, 1024, 1.5 * 2**30)] == ["512 B", "1 KB", "1.5 GB"]
