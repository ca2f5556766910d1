import pytest

from tests.support.pages import page, prose, read


def around(markup):
    return page(f"<main><h1>Ferry times</h1>{prose(2)}{markup}<p>End.</p></main>")


def lines(markup, name="text"):
    """What the format has between the page's prose and its last line."""
    made = read(around(markup), formats=(name,)).content[name]
    return list(filter(None, made.rpartition("was a lake.")[2].split("\n")))[:-1]


TABS = {
    "in order": """<ul role=tablist><li role=tab>Bus<li role=tab>Boat</ul>
        <div><div role=tabpanel>Every hour</div><div role=tabpanel hidden>At noon</div></div>""",
    "by id, in another order": """<div role=tablist><button role=tab aria-controls=b>Boat</button>
        <button role=tab aria-controls=a>Bus</button></div>
        <div id=a>Every hour</div><div id=b style="display: none">At noon</div>""",
    "bootstrap": """<ul class="nav nav-tabs"><li><a data-toggle=tab href=#a>Bus</a>
        <li><a data-toggle=tab href=#b>Boat</a></ul>
        <div class=tab-content><div class=tab-pane id=a>Every hour</div>
        <div class=tab-pane id=b>At noon</div></div>""",
    "in a nav": """<nav><div role=tablist><button role=tab>Bus</button>
        <button role=tab>Boat</button></div></nav>
        <div role=tabpanel>Every hour</div><div role=tabpanel hidden>At noon</div>""",
    "radio buttons": """<div class=tabbed-set><input type=radio id=a><input type=radio id=b>
        <div class=tabbed-labels><label for=a>Bus</label><label for=b>Boat</label></div>
        <div class=tabbed-content><div>Every hour</div><div>At noon</div></div></div>""",
}


@pytest.mark.parametrize("tabs", TABS.values(), ids=TABS)
def test_each_tab_stands_under_its_label(tabs):
    assert lines(tabs) == ["Bus", "Every hour", "Boat", "At noon"]
    assert lines(tabs, "markdown") == ["**Bus**", "Every hour", "**Boat**", "At noon"]


def test_tabs_inside_tabs_keep_their_own_labels():
    inner = TABS["in order"]
    outer = f"""<p><button role=tab>Summer</button><button role=tab>Winter</button></p>
        <div role=tabpanel>{inner}</div><div role=tabpanel hidden>Closed</div>"""
    assert lines(outer) == ["Summer", "Bus", "Every hour", "Boat", "At noon", "Winter", "Closed"]


def test_labels_are_not_guessed_when_some_panels_are_missing():
    markup = "<p><b role=tab>Bus</b> <b role=tab>Boat</b></p><div role=tabpanel>At noon</div>"
    assert lines(markup) == ["Bus Boat", "At noon"]


@pytest.mark.parametrize(
    "accordion",
    [
        "<h3><button aria-expanded=false aria-controls=x>Dogs?</button></h3><p id=x hidden>On a lead.",
        "<button aria-expanded=false><span>Dogs?</span></button><div hidden>On a lead.</div>",
        "<dl><dt><button aria-expanded=false aria-controls=x>Dogs?</button><dd id=x hidden>On a lead.</dl>",
        "<button class=accordion>Dogs?</button><div class=panel style='display:none'>On a lead.</div>",
        "<button data-bs-toggle=collapse data-bs-target=#x>Dogs?</button><div id=x>On a lead.</div>",
        "<div class=faq-question>Dogs?</div><div class=faq-answer style='display:none'>On a lead.</div>",
        "<details><summary>Dogs?</summary>On a lead.</details>",
    ],
)
@pytest.mark.parametrize("name", ["text", "markdown"])
def test_each_answer_stands_under_its_question(accordion, name):
    assert [line.strip("#*: ") for line in lines(accordion, name)] == ["Dogs?", "On a lead."]


@pytest.mark.parametrize(
    "hidden",
    [
        "<ul id=x hidden><li><a href=/a>Secret</a><li><a href=/b>links</a></ul>",
        "<div id=x role=dialog hidden><p>Secret offer</p></div>",
        "<div id=x class=modal style='display:none'><div role=tabpanel>Secret offer</div></div>",
        "<div id=x hidden><p>Secret {{ name }}</p></div>",
        "<form id=x hidden>Secret <input name=q></form>",
        "<nav><div id=x hidden>Secret words</div></nav>",
        "<template id=x><p>Secret</p></template>",
        "<p hidden>Secret</p>",
    ],
)
def test_hidden_menus_dialogs_and_templates_stay_hidden(hidden):
    assert lines(f"<button aria-expanded=false aria-controls=x>Open</button><hr>{hidden}") == ["Open"]


def test_a_panel_that_a_button_names_in_its_script_is_kept():
    markup = """<p><button onclick="show('x')">Show</button></p><p id=x hidden>At noon</p>"""
    assert lines(markup, "markdown") == ["At noon"]


def test_a_tab_that_wraps_its_panel_loses_nothing():
    assert lines("<div role=tab aria-controls=x>Bus<div id=x>Every hour</div></div>") == ["Bus", "Every hour"]


def test_a_visible_label_is_not_moved_into_what_is_dropped():
    assert lines("<b role=tab aria-controls=x>Bus</b><div hidden><p id=x>Every hour</div>") == ["Bus"]


def test_a_change_in_a_closed_panel_is_a_change():
    def version(fare):
        closed = f"<button aria-expanded=false aria-controls=f>Fares</button><p id=f hidden>{fare} kr"
        return read(around(closed), hash_text=True).text_sha256

    assert version(40) == version(40) != version(45)


def test_streamed_parts_stand_where_their_script_would_put_them():
    markup = page(
        f'<main><h1>Ferry times</h1><template id="B:0"></template>{prose(2)}</main>'
        '<div hidden id="S:0"><p>First.</p><template id="P:1"></template></div>'
        '<div hidden id="S:1"><p>Second.</p></div><div hidden id="S:2"><template id="B:2"></template></div>'
    )
    assert (
        read(markup, formats=("markdown",))
        .content["markdown"]
        .startswith("# Ferry times\n\nFirst.\n\nSecond.")
    )
