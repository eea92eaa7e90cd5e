// Follows each running job, and reloads the page when one has ended.
"use strict";

async function follow(cell) {
    const bar = cell.querySelector("progress");
    for (;;) {
        await new Promise((resolve) => setTimeout(resolve, 500));
        const response = await fetch(cell.dataset.progress).catch(() => null);
        if (!response || response.status >= 500) {
            continue; // the server may be restarting
        }
        // Anything but JSON is the login page or a refusal, which a reload shows.
        const job = await response.json().catch(() => ({}));
        if (!job.running) {
            return location.reload();
        }
        cell.querySelector("output").textContent = job.outcome;
        if (job.total) {
            bar.max = job.total;
            bar.value = job.done;
        }
    }
}

document.querySelectorAll("[data-progress]").forEach(follow);
