"""A table gives `simulate` and `analyze` the same times and durations, or a refusal."""

from datetime import datetime, timedelta

import pytest

from snakeline.lab import trace
from snakeline.lab.analysis import tabular
from snakeline.lab.analysis.reading import read_logs
from snakeline.settings.errors import SetupError

DAY = 86400


@pytest.fixture(params=["simulate", "analyze", "analyze in batches"])
def read(request, tmp_path, monkeypatch):
    """Gives the starts, from the first, and the durations. Rows are parted by a space and /."""
    if request.param == "analyze in batches":
        monkeypatch.setattr(tabular, "BATCH", 2)

    def run(text, time_unit=None, end="\n"):
        header, *rows = text.split(" / ")
        delimiter = next(each for each in ";\t," if each in header)
        lines = [f"worker{delimiter}{header}", *(f"a{delimiter}{row}" for row in rows)]
        path = tmp_path / "t.csv"
        path.write_text("\n".join(lines) + end)
        if request.param == "simulate":
            found = trace.read_trace(str(path), trace.Hints(time_unit=time_unit), False)
            pairs = list(zip(found.arrivals, found.works, strict=True))
        else:
            hints = tabular.Hints(time_unit=time_unit)
            (lane,) = read_logs([str(path)], hints, lambda size: None).lanes.values()
            pairs = sorted((end - d, d) for end, d in zip(lane.ends, lane.durations, strict=True))
        return [round(a - pairs[0][0], 4) for a, _ in pairs], [round(d, 7) for _, d in pairs]

    return run


def with_work(header, times):
    return " / ".join([f"{header},work", *(f"{each},1" for each in times)])


@pytest.mark.parametrize(
    ("header", "layout"),
    [
        ("date,time", "%Y-%m-%d,%H:%M:%S"),
        ("Time (UTC),Date (UTC)", "%H:%M:%SZ,%d/%m/%Y"),
        ("start_date,start_time", "%m/%d/%y,%I:%M:%S %p"),
        ("day,time", "%Y-%m-%d 00:00:00,%H:%M:%S.000"),
        ("date,time", "%Y%m%d,%H%M%S"),
        ("log_date,time", "%Y-%m-%d,%H:%M:%S"),
        ("Datum,time", "%d.%m.%Y,%H:%M:%S"),
        ("date,time", "%d %b %Y,%H:%M:%S"),
        ("date,timestamp", "%Y-%m-%d,%Y-%m-%dT%H:%M:%S"),
        ("date,time", "%Y-%m-%d,1900-01-01 %H:%M:%S"),
        ("date,time", "%d.%m.%Y,1899-12-30T%H:%M:%SZ"),
        ("time", "%Y%m%d%H%M%S"),
        ("time", "%Y%m%d%H%M%S00"),
        ("time", "%Y%m%d%H%M%SZ"),
        ("time", "%Y%m%d%H%M%S.%f"),
        ("time_ms", "%Y%m%d%H%M%S000"),
        ("time", "%Y%m%d %H%M%S"),
        ("time", "%Y%m%d_%H%M%S"),
        ("time", "%Y%m%dT%H%M%SZ"),
        ("time", "%d.%m.%Y %H:%M:%S"),
        ("time", "%Y/%m/%d %H:%M:%S"),
        ("time", "[%d/%b/%Y:%H:%M:%S +0100]"),
        ("time", "%b %d %H:%M:%S"),
        ("time", "%a %b %d %H:%M:%S CET %Y"),
    ],
)
def test_a_week_over_new_year(read, header, layout):
    gaps = [0, 5, 15, DAY, 3 * DAY + 61, 7 * DAY]
    moments = (datetime(2025, 12, 28, 23, 59, 50) + timedelta(seconds=gap) for gap in gaps)
    assert read(with_work(header, (each.strftime(layout) for each in moments)))[0] == gaps


@pytest.mark.parametrize(
    ("header", "times", "gaps"),
    [
        ("time", "23:59:50|23:59:58|00:00:05|23:59:59|00:00:06", [0, 8, 9, 15, 16]),
        ("time", "00:00:05|23:59:58|23:59:50", [0, 8, 15]),
        ("time", "11:59 PM|12:01 AM", [0, 120]),
        ("time", "12:00:00|23:00:00|01:00:00|12:00:00", [0, 39600, 46800, DAY]),
        ("time", "0:00:01|23:00:01|47:00:01", [0, 82800, 169200]),
        ("time", "59:58.5|00:01.0", [0, 2.5]),
        ("time", "235950|000005", [0, 15]),
        ("time", "20260304235950.25|20260305000000.75", [0, 10.5]),
        ("time", "19980610235950|19980611000005", [0, 15]),
        (
            "date,time",
            "2026-03-04,23h59m00s|2026-03-04,23h59m50s|2026-03-05,00h00m05s",
            [0, 50, 65],
        ),
        ("date,time", "1970-01-01,1970-01-01 23:59:50|1970-01-02,1970-01-02 00:00:05", [0, 15]),
        ("time", "202603042359|202603050001", [0, 120]),
        ("time", "26/03/04 23:59:50|26/03/05 00:00:05", [0, 15]),
        ("time", "04.03.2026 23:59:50|05.03.2026 00:00:05", [0, 15]),
        ("time", "Oct 25 2026 02:59:50 GMT+0200 (CEST)|Oct 25 2026 02:00:05 GMT+0100", [0, 15]),
        ("time", "1772668790000 ms|1772668805000 ms", [0, 15]),
        ("date,time", "20260304,235950|20260305,5", [0, 15]),
        ("date,time", "2026-10-25,02:59:50+02:00|2026-10-25,02:00:05+01:00", [0, 15]),
        ("date,time_s", "2026-03-04,86000|2026-03-04,86390|2026-03-05,5", [0, 390, 405]),
        ("date,time", "2026-03-04,0|2026-03-04,5|2026-03-05,15", [0, 5, 15]),
        ("date,ts", ",1772668790|Thu,1772668805", [0, 15]),
    ],
)
def test_other_times(read, header, times, gaps):
    assert read(with_work(header, times.split("|")))[0] == gaps


@pytest.mark.parametrize(
    ("text", "works"),
    [
        ("time;work_ms / 0,5;1.265 / 1,5;850 / 2;2.000", [1.265, 0.85, 2]),
        ("time;work_ms / 1;12,5 / 2;850 / 3;1.265", [0.0125, 0.85, 1.265]),
        ("time_ms;work_ms / 1.772.668.790.000;1.265 / 1.772.668.791.000;2.000", [1.265, 2]),
        ("time;work / 0,5;1.265 ms / 1,5;2,5 s", [1.265, 2.5]),
        ("time;work_ms / 0.5;1.265 / 1.5;2.000", [0.001265, 0.002]),
        ("time;work_s / 1;1.265 / 2;2.000", [1.265, 2]),
        ("time;work_s / 1;1,265 / 2;2,000", [1.265, 2]),
        ('time,work_ms / 0.5,"1,265" / 1.5,850', [1.265, 0.85]),
        ('time,gpus,work / 1,"0,1",1.265 / 2,"0,1",2.000', [1.265, 2]),
        ("time;work_ms / 1;1 265 / 2;2'000", [1.265, 2]),
        ("time,work / s,[ms] / 1,1265 / 2,850", [1.265, 0.85]),
        ("time,work / 1,350µs / 2,1m2.5s / 3,0 days 00:00:01.5 / 4,2 min", [35e-5, 62.5, 1.5, 120]),
        ("time,work_microseconds / 1,1265", [0.001265]),
    ],
)
def test_durations(read, text, works):
    assert read(text)[1] == works


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("time;work_ms / 1;1.265 / 2;2.000", "line 2: work_ms '1.265' may have a decimal point or"),
        ("time;load;work / 1;0,5;1.265", "a thousands separator"),
        ("time\twork_ms / 1\t850 / 2\t1.265", "line 3: .* a thousands separator"),
        ("time,work / 20260304,1 / 20260305,1", "line 2: time '20260304' may be a date or a"),
        ("time,work / 260304235950,1", "may be a date or a number"),
        ("time,work / 14032026235950,1", "may be a date or a number"),
        ("time,work / 0959,1 / 1000,1", "line 2: time '0959' may be a time or a number"),
        ("date,time,work / 20260304,235950250,1 / 20260305,110005000,1", "count from the start"),
        ("date,work / 2026-03-04,1 / 2026-03-05,1", "has no time of day"),
        ("time,work / 101558,1 / 101602,1", "may be a time of day or a number"),
        ("time,work / 1.77267E+12,1 / 1.77267E+12,1", "rounded by a spreadsheet"),
        ("time,work / 09:00:00,1 / 17:00:00,1 / 09:00:00,1", "line 4: .* may be on the next day"),
        ("date,time,work / 03/04/2026,10:00,1 / 04/04/2026,10:00,1", "line 3: date .* month first"),
        ("day,time,work / Mon,10:00,1 / Tue,10:00,1", "line 2: day 'Mon' is not a date"),
        ("time,work / Mon 10:00,1 / Tue 10:00,1", "line 2: time 'Mon 10:00' is not a time"),
        ("date,time,work / 2026-03-04,0.99,1 / 2026-03-05,0.01,1", "count from the start of its"),
        ("time,work / 2026-03-04 10:00+01:00,1 / 2026-03-04 10:01,1", "line 3: .* another zone"),
        ("time,work / 2026-10-25 02:59 CEST,1 / 2026-10-25 02:01 CET,1", "another zone"),
        ("time,work / 2026-10-25 02:59,1 / 2026-10-25 02:01,1", "line 3: .* end of summer time"),
    ],
)
def test_what_is_unclear_is_named(read, text, complaint):
    with pytest.raises(SetupError, match=complaint):
        read(text)


def test_a_unit_that_is_given_settles_it(read):
    assert read("time,work / 101558,1 / 101602,1", "s")[0] == [0, 44]
    assert read("time,work / 20260304,1 / 20260305,1", "ms")[0] == [0, 0.001]


def test_a_file_that_is_cut_in_its_last_number_loses_that_row(read):
    whole = "time,work_ms" + "".join(f" / {n},1265" for n in range(6))
    assert read(whole, end="")[1] == read(f"{whole} / 6,12", end="")[1] == [1.265] * 6
    assert read(f"{whole} / 6,12")[1][-1] == 0.012
    assert read("time,work_ms,model / 1,1265,m / 2,12", end="")[1] == [1.265]


def test_a_time_in_another_unit_does_not_change_the_unit_of_the_rest(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("worker,ts,work\na,1772668790000,1\na,1772668791,1\na,1772668792000,1\n")
    with pytest.raises(SetupError, match="line 3: ts '1772668791' is far from the rest"):
        trace.read_trace(str(path), trace.Hints(), False)
    reading = read_logs([str(path)], tabular.Hints(), lambda size: None)
    assert [list(lane.ends) for lane in reading.lanes.values()] == [[1772668791, 1772668793]]
    assert "line 3" in reading.notes[-1]


@pytest.mark.parametrize("date", ["", "2026-03-04"])
def test_a_request_may_end_after_midnight_beside_a_bad_row(tmp_path, date):
    rows = ("23:59:50,23:59:51", "23:59:55,soon", "23:59:58,00:00:03")
    path = tmp_path / "t.csv"
    path.write_text("worker,date,start,end\n" + "".join(f"a,{date},{row}\n" for row in rows))
    (lane,) = read_logs([str(path)], tabular.Hints(), lambda size: None).lanes.values()
    assert list(lane.durations) == [1, 5] and lane.ends[1] - lane.ends[0] == 12
