// A part's images: the defect overlay, zooming, and the slider between the fused and the raw image.
"use strict";
const BOX_MARGIN_PX = 6;
const LABEL_FONT_SIZE_REM = 1.1;
const ZOOM_STEP = 2.5;
const parseNumbers = text => text.split(" ").map(Number);

function setAttributes(element, values) {
  for (const [name, value] of Object.entries(values)) element.setAttribute(name, value);
}

// Margins and labels keep their size on the screen, however far the image is reduced or enlarged.
function layOutOverlay(svg) {
  const scale = svg.getScreenCTM()?.a;
  if (!scale) return;
  const margin = BOX_MARGIN_PX / scale;
  const fontSize = LABEL_FONT_SIZE_REM * parseFloat(getComputedStyle(document.documentElement).fontSize) / scale;
  const [imageWidth] = parseNumbers(svg.dataset.size);
  for (const group of svg.querySelectorAll("[data-defect]")) {
    const [left, top, right, bottom] = parseNumbers(group.dataset.defect);
    const size = {width: right - left + 2 * margin, height: bottom - top + 2 * margin};
    setAttributes(group.querySelector("rect"), {x: left - margin, y: top - margin, ...size});
    const label = group.querySelector("text");
    if (!label) continue;
    const y = top > fontSize + 2 * margin ? top - 2 * margin : bottom + margin + fontSize;
    setAttributes(label, {y, "font-size": fontSize, "stroke-width": fontSize / 5});
    const maxX = imageWidth - label.getComputedTextLength();
    label.setAttribute("x", maxX < 0 ? maxX / 2 : Math.min(Math.max(left - margin, 0), maxX));
  }
}

function zoomView(svg, x, y, factor) {
  const [width, height] = parseNumbers(svg.dataset.size);
  const getStart = (centre, length) => Math.min(Math.max(centre - length / factor / 2, 0), length - length / factor);
  svg.setAttribute("viewBox", [getStart(x, width), getStart(y, height), width / factor, height / factor].join(" "));
  svg.dataset.zoom = factor;
  layOutOverlay(svg);
}

document.addEventListener("click", event => {
  const touchedView = event.target.closest(".zoomable svg");
  const {view: viewId, box} = event.target.dataset;
  if (touchedView) {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(touchedView.getScreenCTM().inverse());
    const factor = Number(touchedView.dataset.zoom ?? 1);
    zoomView(touchedView, point.x, point.y, factor > ZOOM_STEP ** 2 ? 1 : ZOOM_STEP * factor);
  } else if (box) {
    const svg = getElement(viewId);
    const [left, top, right, bottom] = parseNumbers(box);
    const visibleLength = 40 + 2 * Math.max(right - left, bottom - top);
    const factor = Math.max(1, Math.min(...parseNumbers(svg.dataset.size)) / visibleLength);
    zoomView(svg, (left + right) / 2, (top + bottom) / 2, factor);
    svg.scrollIntoView({block: "center"});
  }
});

// A ResizeObserver also reports each element once when it is first observed.
const viewObserver = new ResizeObserver(entries => {
  for (const {target} of entries) layOutOverlay(target.querySelector("svg"));
});

function observeViews() {
  viewObserver.disconnect();
  for (const figure of document.querySelectorAll(".views figure")) viewObserver.observe(figure);
}

function applySlider() {
  if (getElement("glare")) document.body.style.setProperty("--raw", `${getElement("glare").value}%`);
}

observeViews();
getElement("views")?.addEventListener("fragmentchange", observeViews);
getElement("glare")?.addEventListener("input", applySlider);
addEventListener("pageshow", applySlider);
