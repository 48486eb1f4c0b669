// Keeps the page current: fetches it again, and swaps in each `data-live` region that the server now draws differently.

const drawn = new Map(); // by region id, the server's markup before any script or reader changed it
let timer;
let latest = 0;

export async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const began = performance.now();
  const offline = document.getElementById("offline");
  try {
    const response = await fetch(location.href);
    const text = await response.text();
    if (turn !== latest) return; // a later answer must not be replaced by an earlier one
    if (!response.ok) throw new Error(`the server answers ${response.status}`);
    const page = new DOMParser().parseFromString(text, "text/html");
    page.querySelectorAll("[data-live]").forEach(swap);
    document.body.dataset.refresh = page.body.dataset.refresh;
    offline.hidden = true;
  } catch (error) {
    offline.textContent = `This page is out of date: ${error instanceof TypeError ? "the server cannot be reached" : error.message}.`;
    offline.hidden = false;
  }
  if (turn === latest) schedule(performance.now() - began);
}

function schedule(lastTook = 0) {
  const seconds = Number(document.body.dataset.refresh);
  // A page that is slow to draw is asked for less often.
  if (seconds && !document.hidden) timer = setTimeout(refresh, Math.max(seconds * 1000, lastTook * 4));
}

function swap(fresh) {
  const region = document.getElementById(fresh.id);
  if (!region || drawn.get(fresh.id) === fresh.innerHTML) return;
  drawn.set(fresh.id, fresh.innerHTML);
  const focused = document.activeElement;
  for (const details of fresh.querySelectorAll("details[id]")) {
    details.open = document.getElementById(details.id)?.open ?? details.open;
  }
  const before = keptIds(region);
  if (keptIds(fresh).some((id) => !before.includes(id)) || before.length !== keptIds(fresh).length) holdClicks(region);
  // What a person is typing into stays as it is.
  for (const kept of fresh.querySelectorAll("[data-keep]")) kept.replaceWith(document.getElementById(kept.id) ?? kept);
  region.replaceChildren(...fresh.childNodes);
  if (region.contains(focused)) focused.focus({ preventScroll: true });
  showLocalTimes(region);
}

function keptIds(region) {
  return [...region.querySelectorAll("[data-keep]")].map((kept) => kept.id);
}

// When requests come or go, another one's Approve button may slide under a click that is already on its way.
function holdClicks(region) {
  region.classList.add("shifting");
  setTimeout(() => region.classList.remove("shifting"), 600);
}

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time")) {
    time.title = time.dateTime;
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  }
}

for (const region of document.querySelectorAll("[data-live]")) drawn.set(region.id, region.innerHTML);
showLocalTimes(document);
schedule();
document.addEventListener("visibilitychange", () => {
  if (!document.hidden && Number(document.body.dataset.refresh)) refresh();
});
