"""The report page in a browser: at desktop width, at phone width and in print."""

import csv
import json
import shutil

import pytest

from mmsafas.report import write_report

MARKUP_NAME = "=<b>$x_1$ & 50%|"
POOR_METHOD = "a_poor_method_with_a_long_name_that_wraps"


@pytest.fixture(scope="module")
def report_directory(write_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    for seed in (0, 1):
        write_run(directory, POOR_METHOD, range(2 + seed, 100), seed)
    write_run(directory, "good", [0])
    return write_report(directory, thumbnails=True).page.parent


@pytest.fixture(scope="module")
def browser(chromium):
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_page() as page:
        yield page


@pytest.fixture
def report_page(page, report_directory):
    page.goto((report_directory / "index.html").as_uri())
    return page


def open_report(page, directory):
    page.goto((directory / "report/index.html").as_uri())


def read_cells(page, table_name):
    rows = page.locator(f"#{table_name} tbody tr").all()
    return [row.locator("> *").all_inner_texts() for row in rows]


def test_page_top_names_winner_data_seeds_and_protocols(report_page, root):
    assert report_page.locator("h2").first.inner_text().startswith("Ranking")
    first, second = read_cells(report_page, "ranking")
    assert (first[:2], first[-1]) == (["good", "1"], "best")
    assert second[:2] == [POOR_METHOD, "2"] and "[+" in second[-1]
    caption = report_page.locator("#ranking + p").inner_text()
    assert "HTER is the mean of" in caption and "Rule source-val: " in caption
    assert str(root) in report_page.locator("#summary").inner_text()
    ((protocol, sources, target, *_),) = read_cells(report_page, "protocols")
    assert (protocol, sources, target) == ("OCI_M", "sim_o, sim_c, sim_i", "sim_m")


def test_page_paper_table_headings_say_selected_on_target(report_page):
    headings = [text for text in report_page.locator("h2").all_inner_texts() if "Table" in text]
    assert len(headings) == 3 and all("selected on the target" in text for text in headings)


def test_page_links_lead_to_tables_and_a_pdf_of_each_plot(report_page, report_directory):
    links = {link.get_attribute("href") for link in report_page.locator("a").all()}
    assert {"honest.tex", "table1.csv", "plots/s_sep.pdf", "plots/OCI_M/good/features.pdf"} <= links
    assert all((report_directory / link).is_file() for link in links)
    pdfs = [(report_directory / link).read_bytes() for link in links if link.endswith(".pdf")]
    assert len(pdfs) == report_page.locator(".plots img").count() == 9
    for content in pdfs:  # vector graphics, with fonts that publishers accept
        assert content.startswith(b"%PDF") and b"/FontFile2" in content
        assert b"/Subtype /Type3" not in content and b"/Subtype /Image" not in content


def test_page_error_link_lists_every_error_of_every_seed(report_page, report_directory):
    link = report_page.get_by_role("link", name="List of all errors").first
    with (report_directory / link.get_attribute("href")).open() as file:
        rows = list(csv.DictReader(file))
    for seed in (0, 1):
        metrics = json.loads((report_directory.parent / f"run{seed}/metrics.json").read_text())
        error_count = metrics["false_accepts"] + metrics["false_rejects"]
        assert len({r["video_key"] for r in rows if r["seed"] == str(seed)}) == error_count > 8
    caption = report_page.locator("figcaption").first.text_content()
    assert caption.startswith(rows[0]["video_key"].removeprefix("sim_m/"))
    count = report_page.locator(".misclassified").last.text_content()
    assert "1 of 1 misclassified videos. Scores from 0.5 up" in count


def test_page_phone_width_keeps_method_column_visible(report_page):
    report_page.set_viewport_size({"width": 375, "height": 700})
    assert report_page.evaluate("document.documentElement.scrollWidth") <= 375
    for plot in report_page.locator(".plots img:visible").all():  # 9 pt, drawn at 160 dpi
        assert 9 * 160 / 72 * plot.evaluate("image => image.width / image.naturalWidth") >= 10
    scroll = "all => Math.max(...all.map(box => (box.scrollLeft = 9999, box.scrollLeft)))"
    assert report_page.locator(".scroll").evaluate_all(scroll) > 100
    for cell in report_page.locator("tbody th").all():
        box = cell.bounding_box()
        assert box["x"] >= 0 and box["width"] < 375 / 2


def test_page_print_shows_everything_within_page_width(report_page):
    errors = report_page.locator(".misclassified").last
    assert not errors.evaluate("text => text.checkVisibility()")
    report_page.set_viewport_size({"width": 700, "height": 1000})
    report_page.emulate_media(media="print")
    assert errors.evaluate("text => text.checkVisibility()")
    right_edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert max(report_page.locator("td").evaluate_all(right_edges)) <= 700
    count_lines = """cell => {
        const range = new Range();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    }"""
    assert report_page.locator("#table3 tbody th").last.evaluate(count_lines) == 1


def test_page_print_keeps_thumbnails_with_their_heading(report_page):
    """Use CSS columns: they break by the same rules as pages, and a script can locate them."""
    report_page.emulate_media(media="print")
    count_pages = """sections => sections.map(section => new Set(
        [...section.querySelectorAll("summary, figure")].map(
            element => Math.floor(element.getBoundingClientRect().left / 700))).size)"""
    for height in range(900, 1100, 20):
        layout = f"width: 700px; height: {height}px; columns: 700px; column-fill: auto; gap: 0"
        report_page.add_style_tag(content=f"body {{ {layout}; padding: 0 }}")
        assert report_page.locator("details").evaluate_all(count_pages) == [1, 1]


@pytest.mark.usefixtures("without_plots")
def test_page_no_holdout_gives_reason_for_empty_ranking(write_run, tmp_path, page):
    path = write_run(tmp_path, "method") / "metrics.json"
    metrics = json.loads(path.read_text())
    del metrics["rules"]["source-val"]
    path.write_text(json.dumps(metrics | {"val": None}))
    write_report(tmp_path)
    open_report(page, tmp_path)
    assert read_cells(page, "ranking")[0][-1] == "not ranked: no data held out of the sources"
    assert "holdout=0" in page.locator("#ranking + p").inner_text()


@pytest.mark.usefixtures("without_plots")
def test_page_corrupt_files_are_named_and_the_rest_is_shown(cli, write_run, tmp_path, page):
    write_run(tmp_path, "intact")
    truncated, mistyped, no_features, bad_features, no_scores = (
        write_run(tmp_path, name, [0]) for name in "abcde"
    )
    (truncated / "metrics.json").write_text('{"auc": 0.')
    metrics = json.loads((mistyped / "metrics.json").read_text())
    (mistyped / "metrics.json").write_text(json.dumps(metrics | {"epoch": None}))
    next(no_features.glob("scores/*.npz")).unlink()
    next(bad_features.glob("scores/*.npz")).write_bytes(b"PK\x03\x04")
    for path in no_scores.glob("scores/*_target.csv"):
        path.unlink()
    assert cli("report", tmp_path, "--thumbnails").err.count("warning: ") == 5
    open_report(page, tmp_path)
    assert [row[0] for row in read_cells(page, "ranking")] == ["intact", "c", "d", "e"]
    assert read_cells(page, "ranking")[-1][-1].endswith("(no interval)")
    warnings = page.locator("#warnings").inner_text()
    for work_dir in (truncated, mistyped, no_features, bad_features, no_scores):
        assert str(work_dir) in warnings


@pytest.mark.usefixtures("without_plots")
def test_page_thumbnails_follow_moved_data_and_never_changed_data(
    cli, write_run, root, tmp_path, page
):
    write_run(tmp_path, "method", [0, 1], data_root=str(tmp_path / "original"))
    assert "--data-root" in cli("report", tmp_path, "--thumbnails", fails=True)
    moved = shutil.copytree(root / "sim_m", tmp_path / "moved/sim_m").parent
    cli("report", tmp_path, "--thumbnails", "--data-root", moved)
    open_report(page, tmp_path)
    assert page.locator("figure").count() == 2
    first, *crops = sorted(moved.glob("sim_m/crops/**/*.jpg"))
    shutil.copy(crops[-1], first)
    moved.rename(tmp_path / "original")
    assert "sim_m is not the data" in cli("report", tmp_path, "--thumbnails").err
    open_report(page, tmp_path)
    assert page.locator("figure").count() == 0
    assert "thumbnails are left out" in page.locator("#warnings").inner_text()


def test_page_markup_in_names_stays_text_and_heat_maps_show(cli, finished, tmp_path, page):
    work_dir = shutil.copytree(finished, tmp_path / "run")
    metrics = json.loads((work_dir / "metrics.json").read_text())
    names = {"config": MARKUP_NAME, "protocol": MARKUP_NAME, "apcer_by_type": {MARKUP_NAME: 0.5}}
    (work_dir / "metrics.json").write_text(json.dumps(metrics | names))
    schemes = set()
    page.on("request", lambda request: schemes.add(request.url.partition(":")[0]))
    cli("report", tmp_path, "--heat-maps")
    open_report(page, tmp_path)
    assert read_cells(page, "honest")[0][:3] == [MARKUP_NAME, "1", f"{100 * metrics['hter']:.2f}"]
    assert page.locator("b").count() == 0 and schemes <= {"file", "data"}
    widths = page.locator(".plots img").evaluate_all("all => all.map(image => image.naturalWidth)")
    assert len(widths) == 7 and min(widths) > 400
    error_count = min(8, metrics["false_accepts"] + metrics["false_rejects"])
    assert page.locator("img.heat").count() == page.locator("figure").count() == error_count > 0
