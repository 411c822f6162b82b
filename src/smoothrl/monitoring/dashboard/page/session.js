// Follows a run by polling, through its token, a lost connection and its end.

import { $, ask, json, sleep } from "./parts.js";

const RETRY_MS = 500;
const PAGE = 1 + Math.floor(Math.random() * 9999); // by which the server knows who still has to hear of the end

// `isOver`: the run has said that it has ended, so its silence is no fault.
export const session = { latest: null, heardAt: null, isOver: false };

// `pace()` gives the query, and how long the server may stay silent. `showLoss` gets a text, or null.
export async function follow({ path, pace, show, showLoss }) {
  for (;;) {
    try {
      await poll(path, pace(), show);
      showLoss(null);
    } catch (error) {
      if (!error.status && !(error instanceof DOMException) && !/fetch|load failed/i.test(error.message)) console.error(error);
      $("login").hidden = error.status !== 401;
      if (!session.isOver || error.status) showLoss(lossOf(error));
      await sleep(session.isOver ? 4 * RETRY_MS : RETRY_MS);
    }
  }
}

async function poll(path, { query, patienceMs }, show) {
  const before = session.latest;
  const latest = await json(path, { ...query, page: session.isOver ? "" : PAGE }, { timeoutMs: query.wait + patienceMs });
  // Episodes and axes that the page has kept belong to the run that was here before.
  if (before && before.id !== latest.id) location.reload();
  const wasOver = session.isOver;
  const isOver = latest.status?.state === "ended" && !latest.status.is_archive;
  Object.assign(session, { latest, heardAt: new Date(), isOver });
  document.body.classList.toggle("over", isOver);
  $("login").hidden = true;
  await show(latest);
  if (isOver && !wasOver) await ask("dashboard/leave", { page: PAGE }).catch(() => {});
}

function lossOf(error) {
  if (error.status === 401) return sessionStorage.getItem("token") ? "That token was refused." : "";
  const cause = error.status ? `: ${error.message}` : "";
  const since = session.heardAt ? ` This is how it was at ${session.heardAt.toLocaleTimeString()}.` : "";
  return `No connection to the run${cause}.${since}`;
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  $("token").blur();
};
