// The JSON of the triage table.

/** Each span is a start and an end, as fractions of the clip's duration. */
type TimelineLane = { track: Track } & Record<"findings" | "differences" | "unexamined", [number, number][]>;
type Assessment = {
  status: Verdict | "differs" | "failed" | "cancelled" | "pending" | "skipped";
  label: string;
  detail: string;
  duration: number | null;
  finding_count: number;
  lanes: TimelineLane[];
  unexamined: string[];
  unexamined_fraction: number;
  blind_spots: string[];
};
type TriageRow = ClipInfo & {
  example: boolean;
  other_names: string[];
  assessment: Assessment;
  declarations: string[];
  has_thumbnail: boolean;
  is_reportable: boolean;
  is_active: boolean;
};
type NonMedia = { kind: string; description: string; advice: string };
