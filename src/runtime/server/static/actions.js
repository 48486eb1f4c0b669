// Sends each `data-post` form to the API as JSON, and opens what a click or a link points at.

import { refresh } from "./live.js";

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  const button = form.querySelector("button");
  const problem = form.querySelector("output");
  button.disabled = true;
  problem.textContent = "";
  try {
    const request = { method: "POST", headers: { "Content-Type": "application/json" }, body: bodyOf(form) };
    const response = await fetch(form.dataset.post, request);
    if (!response.ok) throw new Error((await response.json()).error);
    await refresh();
  } catch (error) {
    problem.textContent = error.message;
  }
  button.disabled = false;
});

function bodyOf(form) {
  const members = [...form.elements].filter((field) => field.name).map((field) => {
    const isJson = "json" in field.dataset;
    // Only checked, and sent as it was typed: JavaScript would round a large integer.
    if (isJson) JSON.parse(field.value);
    return `${JSON.stringify(field.name)}: ${isJson ? field.value : JSON.stringify(field.value)}`;
  });
  return `{${members.join(", ")}}`;
}

document.addEventListener("click", (event) => {
  const toggle = event.target.closest("[data-toggles]");
  if (toggle) togglePanel(toggle);
  const link = event.target.closest('a[href^="#"]');
  if (link) unfold(link.getAttribute("href"));
});

function togglePanel(clicked) {
  const card = clicked.closest("article");
  const opens = clicked.ariaExpanded !== "true";
  for (const toggle of card.querySelectorAll("[data-toggles]")) {
    const panel = card.querySelector(`[data-panel="${toggle.dataset.toggles}"]`);
    panel.hidden = !(opens && toggle === clicked);
    toggle.ariaExpanded = String(!panel.hidden);
    if (!panel.hidden) panel.elements[0].focus();
  }
  // It approves the model's arguments, which is not what a person with an edit open means.
  card.querySelector('[value="approve"]').disabled = opens;
}

function unfold(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

unfold(location.hash);
