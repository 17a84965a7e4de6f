// A notebook may show several pages in one document.
for (const page of document.querySelectorAll(".triton-san:not([data-ready])")) {
  page.dataset.ready = "";
  const filters = page.querySelector(".filters");
  const causes = [...page.querySelectorAll(".cause")];

  const filter = () => {
    const words = filters.words.value.toLowerCase().split(/\s+/);
    const kind = filters.kind.value;
    for (const cause of causes) {
      const isOfKind = !kind || cause.dataset.kinds.split(" ").includes(kind);
      cause.hidden = !isOfKind || !words.every((word) => cause.dataset.words.includes(word));
    }
    for (const kernel of page.querySelectorAll(".kernel")) kernel.hidden = !kernel.querySelector(".cause:not([hidden])");
    filters.querySelector("output").value = `${causes.filter((cause) => !cause.hidden).length} of ${causes.length} shown`;
  };

  if (filters) {
    filters.hidden = false;
    filters.addEventListener("input", filter);
    filters.addEventListener("submit", (event) => event.preventDefault());
    filter();
    document.addEventListener("keydown", (event) => {
      const isOurs = event.target === document.body || page.contains(event.target);
      if (event.key === "/" && isOurs && event.target !== filters.words) {
        event.preventDefault();
        filters.words.focus();
      }
    });
  }

  // `navigator.clipboard` is missing where a CI service serves the page over plain HTTP.
  const copy = (words) => {
    const fill = (event) => {
      event.clipboardData.setData("text/plain", words);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const notice = page.querySelector(".copied");
    const message = `${document.execCommand("copy") ? "Copied" : "Could not copy"}: ${words}`;
    document.removeEventListener("copy", fill);
    notice.textContent = message;
    setTimeout(() => notice.textContent === message && notice.replaceChildren(), 4000);
  };

  const reveal = (hash) => {
    const finding = /^#finding-\d+$/.test(hash) && page.querySelector(hash);
    if (!finding) return;
    filters.reset();
    filter();
    finding.open = finding.closest(".cause").open = true;
    finding.scrollIntoView();
    finding.querySelector("summary").focus();
  };
  reveal(location.hash);

  page.addEventListener("click", (event) => {
    const button = event.target.closest("[data-copy]");
    if (button) copy(button.dataset.copy);
    const link = event.target.closest(".listing a");
    if (link) {
      event.preventDefault();
      reveal(link.hash);
    }
  });

  const describe = (event) => {
    const drawing = event.target.closest("svg");
    if (!drawing) return;
    const caption = drawing.nextElementSibling;
    const parts = [event.target.querySelector(":scope > title")?.textContent];
    if (event.type === "pointermove") {
      const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(drawing.getScreenCTM().inverse());
      const [tall, wide] = caption.dataset.block.split(" ").map(Number);
      const span = (mark, size) => (size > 1 ? `${mark * size}..${(mark + 1) * size - 1}` : mark);
      parts.push(`row ${span(Math.floor(point.y), tall)}, column ${span(Math.floor(point.x), wide)}`);
    }
    caption.querySelector("output").value = parts.filter(Boolean).join(": ");
  };
  page.addEventListener("pointermove", describe);
  page.addEventListener("focusin", describe);
}
