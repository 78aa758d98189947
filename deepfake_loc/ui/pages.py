"""The Gradio pages. Each is an empty element that an ES module in static/ renders into."""

import gradio as gr

# The semibold weight in Gradio's wheel lacks most glyphs, so bold replaces it.
_FONTS = [
    gr.themes.LocalFont("IBM Plex Sans", weights=[400, 700]),
    gr.themes.Font("system-ui"),
    gr.themes.Font("sans-serif"),
]
THEME = gr.themes.Base(neutral_hue="slate", font=_FONTS).set(
    body_background_fill="#f2f4f7", body_background_fill_dark="#0d1117"
)
_STYLE_SHEETS = (
    "shared/base",
    "check/check",
    "check/triage",
    "check/passage",
    "shared/workspace",
    "annotate/review",
    "annotate/queue",
    "research/research",
)
HEAD = "".join(f'<link rel="stylesheet" href="/ui/{name}.css">' for name in _STYLE_SHEETS)


def _create_page_element(page_name: str) -> gr.HTML:
    """Return an element that is passed, on load, to the `mount` function of static/`page_name`/page.js.

    This is not a subclass of gr.HTML, because Gradio writes a .pyi file beside any module that defines one.
    """
    script = f"import('/ui/{page_name}/page.js').then((page) => page.mount(element.querySelector('.dfl')));"
    return gr.HTML(html_template='<div class="dfl"></div>', js_on_load=script, apply_default_css=False)


def build_pages(public: bool = False) -> gr.Blocks:
    """Return the Check, Annotate and Research pages or, if `public`, the Check page alone."""
    with gr.Blocks(title="deepfake-loc", analytics_enabled=False, fill_width=True) as pages:
        gr.Navbar(main_page_name="Check", visible=not public)
        _create_page_element("check")
    if not public:
        for page_name in ("annotate", "research"):
            with pages.route(page_name.capitalize(), f"/{page_name}"):
                gr.Navbar(main_page_name="Check")
                _create_page_element(page_name)
    return pages
