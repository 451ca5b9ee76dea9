/** Tells sweeps apart by shape and dash, since a colour always stands for a run or a setting. */

/** The shape of a sweep's marks, and the dashes of its line. */
export interface Look {
  /** The outline of a run's mark, around the origin. */
  shape: string;
  dash: string;
}

const CIRCLE: Look = { shape: "M-3.6 0a3.6 3.6 0 107.2 0 3.6 3.6 0 10-7.2 0", dash: "none" };

/** A look for each sweep on a page of the card. */
export const LOOKS: Look[] = [
  CIRCLE,
  { shape: "M-3.2-3.2h6.4v6.4h-6.4z", dash: "6 4" },
  { shape: "M-4.4 0L0-4.4 4.4 0 0 4.4z", dash: "1.5 3.5" },
];

export function lookAt(index: number): Look {
  return LOOKS[index] ?? CIRCLE;
}

/** A small sample of a sweep's mark on its line, which stands beside its verdict. */
export function LookSample({ look, line }: { look: Look; line: boolean }) {
  return (
    <svg class="look" viewBox="-18 -6 36 12" aria-hidden="true">
      {line && <path d="M-18 0H18" stroke-dasharray={look.dash} />}
      <path d={look.shape} />
    </svg>
  );
}
