// The JSON of the HTTP API that only the Annotate page reads. It extends ../types.d.ts.

/** Someone with saved work on `clips` clips. Only a name that cannot work in the app is `removable`. */
type Reviewer = { name: string; clips: number; removable: boolean };
type ProjectOverview = ProjectUser & { reviewers: Reviewer[]; leads: string[] };
type FinalLabels = Review & { segments: Segment[]; annotator: string };
/** `final` is null unless the user is a lead and the clip is final. */
type ProjectClipState = ClipState & { final: FinalLabels | null };
type SkippedFile = { name: string; reason: string };
/** What became of the files that were to be added: `existing` counts those that the project already had. */
type AddedFiles = { added: number; existing: number; skipped: SkippedFile[] };
type ImportQuery = {
  annotator: string;
  reviewed: boolean;
  overwrite: boolean;
  new_annotator?: boolean;
  label_map?: string;
};
/** Clip counts. `unreviewed` is the part of `clips` that has no status. */
type ImportCounts = { clips: number; kept: number; unknown: number; unreviewed: number; untimed: number };
