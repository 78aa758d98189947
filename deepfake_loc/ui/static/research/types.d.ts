// The JSON of the HTTP API that only the Research page reads. It extends ../types.d.ts.

/** Fake probabilities at `rate` frames per second from `start` seconds. A frame without a score is null. */
type LaneCurve = { rate: number; start: number; values: (number | null)[] };
/** A clip's rank, from 1, among the `count` clips on which `system` errs, and the names of its neighbours. */
type ErrorPosition = {
  system: string;
  count: number;
  rank: number | null;
  missed_seconds: number;
  false_seconds: number;
  previous: string | null;
  next: string | null;
};
