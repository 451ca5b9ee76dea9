import { embeddedSource } from "./embedded";
import { httpSource } from "./http";
import type { Source } from "./source";

const report = document.getElementById("lr-curve-report");

/** Where the tab gets its data: from the page in a report, and else from TensorBoard. */
export const source: Source = report ? embeddedSource(report.textContent ?? "") : httpSource;
