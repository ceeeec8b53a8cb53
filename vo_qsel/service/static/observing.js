// The forecast follows the form, and the target lists on offer are always those of the forecast shown.

import { ask, coalesced } from "./requests.js";

const byId = (id) => document.getElementById(id);
const [form, forecast, files, value] = ["observing", "forecast", "target-files", "aim-value"].map(byId);

const paragraph = (textContent, className = "") =>
  Object.assign(document.createElement("p"), { textContent, className });

const update = coalesced(async () => {
  const given = new URLSearchParams([...new FormData(form)].filter(([, text]) => text.trim()));
  // A site and a night count together, so one that is entered first waits for the other.
  const isHalfEntered = given.has("site") !== given.has("night");
  if (isHalfEntered) for (const name of ["site", "night"]) given.delete(name);
  forecast.ariaBusy = "true";
  const answer = await ask(`${form.action}?${given}`).catch((error) => ({ error }));
  forecast.ariaBusy = null;
  forecast.classList.toggle("bad", Boolean(answer.error));
  files.hidden = Boolean(answer.error);
  if (answer.error) return forecast.replaceChildren(paragraph(answer.error.message));
  if (isHalfEntered) answer.notes.push("Give both a site and a night for the hours observable.");
  forecast.replaceChildren(
    paragraph(answer.forecast),
    ...answer.notes.map((note) => paragraph(note, "hint")),
  );
  for (const link of files.children) link.search = given;
});

byId("aim").addEventListener("change", ({ target }) => {
  const { example, label } = target.selectedOptions[0].dataset;
  Object.assign(value, { name: target.value, value: example });
  byId("aim-label").textContent = label;
});

form.addEventListener("change", () => update());
form.addEventListener("submit", (event) => event.preventDefault());
// Until the forecast has caught up, a link would give the list of the old goal.
form.addEventListener("input", () => (forecast.ariaBusy = "true"));
files.addEventListener("click", (event) => {
  if (!forecast.ariaBusy) return;
  event.preventDefault();
  update();
});

// On a large run a forecast takes a while, so none is made until the form is in view.
const observer = new IntersectionObserver((entries) => {
  if (!entries.some((entry) => entry.isIntersecting)) return;
  observer.disconnect();
  update();
});
observer.observe(form);
