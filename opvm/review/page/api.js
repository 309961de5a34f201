import { changed, state } from "./state.js";

export async function ask(route, body = {}) {
  let response;
  try {
    response = await fetch(`/api/${route}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ reviewer: state.reviewer, blind: state.filters.list === "share", ...body }),
      signal: AbortSignal.timeout(60_000),
    });
  } catch {
    changed({ offline: true });
    throw new Error("The server does not answer.");
  }
  if (state.offline) changed({ offline: false });
  const answer = await response.json().catch(() => ({ error: "The server failed. Its terminal says why." }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export const pictureUrl = (pair, layer) => `/picture?${new URLSearchParams({ id: pair.id, layer, at: pair.geometry })}`;
