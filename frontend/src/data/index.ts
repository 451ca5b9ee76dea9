import { embeddedSource } from "./embedded";
import { httpSource } from "./http";
import type { Source } from "./source";

const report = document.getElementById("lr-curve-report");

/** A report carries its data; inside TensorBoard the server has it. */
export const source: Source = report ? embeddedSource(report.textContent ?? "") : httpSource;
