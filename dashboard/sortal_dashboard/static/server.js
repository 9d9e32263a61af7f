import { fill, toast } from "./dom.js";

export class NeedsToken extends Error {}

// With a body it is a POST. Every answer also tells the champion, and whatever the server cannot reach.
export async function ask(path, body, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  let response, answer;
  try {
    response = await fetch(`api/${path}`, { headers, ...options, ...(body && { method: "POST", body: JSON.stringify(body) }) });
    answer = response.status === 413 ? { error: "That is too large." } : await response.json();
  } catch {
    showTroubles(["The dashboard's server does not answer."]);
    throw new Error("The dashboard's server does not answer.");
  }
  if (response.status === 401) throw new NeedsToken(answer.error);
  if (answer.troubles) {
    showTroubles(answer.troubles);
    fill(document.getElementById("champion"), `champion ${answer.champion}`).hidden = !answer.champion;
  }
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// For work that is too dear to do at every refresh. `now` makes it due at once.
export function every(milliseconds, work) {
  let due = 0;
  return async (now = false) => {
    if (!now && Date.now() < due) return;
    due = Date.now() + milliseconds;
    await work();
  };
}

// For a button: it rests while the work goes on, and a failure is shown.
export const acting = (work) => async (event) => {
  const button = event.currentTarget;
  button.disabled = true;
  try {
    await work();
  } catch (error) {
    toast(error.message, true);
  }
  button.disabled = false;
};

function showTroubles(troubles) {
  fill(document.getElementById("trouble"), troubles.join(" · ")).hidden = !troubles.length;
}
