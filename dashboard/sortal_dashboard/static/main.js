import { card, fill, h, note, toast } from "./dom.js";
import { labels } from "./labels.js";
import { live } from "./live.js";
import { models } from "./models.js";
import { review } from "./review.js";
import { NeedsToken } from "./server.js";
import { why } from "./why.js";

// A page takes its element, its parameters and a signal for leaving, and returns what refreshes it.
const PAGES = { live, review, why, labels, models };
const REFRESH_MS = 1000;
let visit = new AbortController();

async function open() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [asked, query] = location.hash.slice(1).split("?");
  const name = Object.hasOwn(PAGES, asked) ? asked : "live";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  const page = h("div", { class: `page page-${name}`, tabindex: -1 });
  fill(document.querySelector("main"), page);
  page.focus({ preventScroll: true });  // or Enter would go to the link that led here
  const refresh = PAGES[name](page, new URLSearchParams(query), signal);
  let complaint;
  while (!signal.aborted) {
    try {
      if (!document.hidden || !page.dataset.loaded) await refresh();
      page.dataset.loaded = "yes";
      complaint = null;
    } catch (error) {
      if (error instanceof NeedsToken) return askForToken();
      // What the banner says already needs no second telling.
      if (complaint !== error.message && document.getElementById("trouble").hidden) toast(error.message, true);
      complaint = error.message;
    }
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

function askForToken() {
  visit.abort();
  const field = h("input", { type: "password", "aria-label": "Token", pattern: "[ -~]+", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", field.value.trim());
    open();
  };
  const hint = sessionStorage.getItem("token") ? "That token is not right." : "This dashboard was started with a token.";
  const form = h("form", { class: "row", onsubmit }, field, h("button", { class: "primary" }, "Open"));
  fill(document.querySelector("main"), h("div", { class: "page login" }, card("Token", note(hint), form)));
  field.focus();
}

addEventListener("hashchange", open);
open();
