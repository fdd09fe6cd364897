// Plotly, the plot's data and the SVG files are in the page as gzip. This unpacks them, and then
// starts the other scripts. A viewer that runs no script still shows each figure, as its PNG.
"use strict";

(async () => {
  function unpacked(base64, type = "") {
    const text = atob(base64);
    const bytes = new Uint8Array(text.length);
    for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
    const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"));
    return new Response(stream, { headers: { "Content-Type": type } });
  }

  const addressOf = (blob) =>
    new Promise((resolve) => {
      const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result) });
      reader.readAsDataURL(blob);
    });

  async function showAsSvg(figure) {
    const image = figure.querySelector("img");
    const [png, svg] = ["png", "svg"].map((kind) => figure.querySelector(`[download$=".${kind}"]`));
    png.href = image.src;
    svg.href = await addressOf(await unpacked(svg.dataset.packed, "image/svg+xml").blob());
    image.src = svg.href;
  }

  const run = (text) => document.body.append(Object.assign(document.createElement("script"), { text }));

  const [data, plotly, main] = ["data", "plotly", "main"].map((id) => document.getElementById(id));
  await Promise.all([...document.querySelectorAll("figure")].map(showAsSvg));
  data.text = await unpacked(data.text).text();
  run(await unpacked(plotly.text).text());
  run(main.text);
})();
