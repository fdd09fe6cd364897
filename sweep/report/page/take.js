// Taking things from the page: downloads and Copy buttons. The page's scripts are joined into one.
"use strict";

// MLflow shows the page in a sandboxed frame, where the browser drops a download in silence.
const sandboxed = window.origin === "null" && window.parent !== window;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function copyable(text) {
  const box = element("div", "", "copyable");
  box.append(element("pre", text), element("button", "Copy"));
  return box;
}

// Unlike navigator.clipboard, this also works in that frame, and over plain http.
function copy(button) {
  getSelection().selectAllChildren(button.previousElementSibling);
  const exactly = (event) => { // a selection leaves out the last line break
    event.clipboardData.setData("text/plain", button.previousElementSibling.textContent);
    event.preventDefault();
  };
  document.addEventListener("copy", exactly);
  const done = document.execCommand("copy");
  document.removeEventListener("copy", exactly);
  if (done) getSelection().removeAllRanges();
  button.textContent = done ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function save(name, address) {
  if (!sandboxed) return Object.assign(element("a"), { download: name, href: address }).click();
  const dialog = document.getElementById("file");
  const [image, box] = ["img", ".copyable"].map((part) => dialog.querySelector(part));
  dialog.querySelector("h3").textContent = name;
  Object.assign(dialog.querySelector("a"), { download: name, href: address });
  image.hidden = !address.startsWith("data:image/");
  if (!image.hidden) image.src = address;
  box.hidden = !address.startsWith("data:text/");
  if (!box.hidden) {
    const bytes = Uint8Array.from(atob(address.split(",")[1]), (each) => each.charCodeAt(0));
    box.firstChild.textContent = new TextDecoder().decode(bytes);
  }
  dialog.showModal();
}

document.addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches(".copyable button")) copy(target);
  if (target.matches("#close")) target.closest("dialog").close();
  if (sandboxed && target.matches("a[download]")) {
    event.preventDefault();
    if (!target.closest("dialog")) save(target.download, target.href);
  }
});
