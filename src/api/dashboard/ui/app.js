// The frame around the pages: signing in, addresses and the theme.

import { STATES } from "./actions.js";
import { call, path, token } from "./api.js";
import { $ } from "./dom.js";
import { sentence } from "./format.js";
import { onKey, showShortcuts } from "./keys.js";
import { refresh, show, stop } from "./live.js";
import { cronsPage } from "./page-crons.js";
import { jobPage } from "./page-job.js";
import { queuePage } from "./page-queue.js";
import { queuesPage } from "./page-queues.js";
import { workersPage } from "./page-workers.js";

const THEME = "errand-theme";
const THEMES = ["auto", "light", "dark"];

function addressParts() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

/** The page at the current address, and its place in the header. */
function currentPage() {
  const [section, name, state] = addressParts();
  if (section === "crons") return [cronsPage(), "#/crons"];
  if (section === "workers") return [workersPage(), "#/workers"];
  if (section === "jobs" && name) return [jobPage(name), "#/queues"];
  if (section === "queues" && name) {
    return [queuePage(name, STATES.find((known) => known === state)), "#/queues"];
  }
  return [queuesPage(), "#/queues"];
}

function route() {
  $("#app").hidden = !token.get();
  $("#sign-in").hidden = !$("#app").hidden;
  $("dialog").close();
  if (!token.get()) return $("#token").focus();

  const [page, section] = currentPage();
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === section ? "page" : null;
  }
  show(page, signOut);
}

function signOut(error) {
  token.clear();
  stop();
  document.title = "errand";
  $("#sign-in-error").textContent = error ? sentence(error.message) : "";
  route();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  $("#theme").textContent = `Theme: ${theme}`;
}

$("#sign-in").onsubmit = async (event) => {
  event.preventDefault();
  token.set($("#token").value.trim());
  try {
    if (!/^[!-~]+$/.test(token.get())) throw new Error("that is not a token.");
    await call("GET", "/ui/data/overview");
  } catch (error) {
    return signOut(error);
  }
  event.target.reset();
  route();
};

$("#find").onsubmit = (event) => {
  event.preventDefault();
  location.hash = path`#/jobs/${$("#job-id").value.replace(/\D/g, "")}`;
  event.target.reset();
};

$("#theme").onclick = () => {
  const next = THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length];
  localStorage.setItem(THEME, next);
  setTheme(next);
};

$("#sign-out").onclick = () => signOut();
$("#help").onclick = showShortcuts;
addEventListener("hashchange", route);
addEventListener("keydown", onKey);
document.onvisibilitychange = () => document.hidden || $("#app").hidden || refresh();

setTheme(localStorage.getItem(THEME) ?? "auto");
route();
