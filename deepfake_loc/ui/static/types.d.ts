// Types that the JSDoc annotations share: the JSON of the HTTP API, then DOM helpers. Times are in seconds.

type Track = "audio" | "visual" | "both";
type Edge = "start" | "end";
type ReviewStatus = "not_reviewed" | "has_fakes" | "no_fake" | "unsure";
type Verdict = "signs_found" | "no_signs_found" | "inconclusive";
type Span = { start: number; end: number };
type TrackSpan = Span & { track: Track };
type Segment = TrackSpan & {
  id: string;
  origin: "model" | "human" | "import";
  author: string;
  score: number | null;
  note: string;
  face: number | null;
  source?: string;
};
type Review = { status: ReviewStatus; note: string };
/** One author's labels for a clip. `segments` is null before the first save; `changed` maps ids to Unix times. */
type Labels = { segments: Segment[] | null; review: Review; changed?: Record<string, number> };
type Gap = TrackSpan & { reason: string };
type Media = { duration: number; has_audio: boolean; has_video: boolean; sha256?: string; truncated?: boolean };
type Job = {
  state: "queued" | "running" | "done" | "failed" | "cancelled";
  message: string;
  seconds: number;
  total: number | null;
};
type ArrayLayout = Span & { rate: number; shape: number[] };
type Analysis = {
  media: Media;
  verdict: Verdict;
  reason: string;
  segments: Segment[];
  unexamined: Gap[];
  faces: (Span & { id: number })[];
  tracks: Partial<Record<Track, { threshold: number }>>;
};
type TrackSummary = {
  verdict: Verdict;
  title: string;
  label: string;
  reason: string;
  examined: string;
  unexamined: string[];
  error_rates: [rate: string, description: string][];
  measured_on: string;
};
type Summary = {
  verdict: Verdict;
  differs_from_original: boolean;
  headline: string;
  meaning: string;
  caveat: string;
  key_error_rate: string;
  blind_spots: string[];
  strengths: string[];
  sources: string[];
  tracks: TrackSummary[];
  next_steps: string[];
  notes: string[];
};
type AnalysedPassage = Span & { segments: Segment[]; answer: Summary };
type Example = { title: string; credit: string; fakes: TrackSpan[] };
type ClipInfo = { id: string; name: string; size: number; added: number };
/** The Annotate page's route adds `proposals`, and omits the keys from `answer` on. */
type ClipState = ClipInfo & {
  jobs: Record<string, Job>;
  results: {
    analysis?: Analysis;
    preview?: Media & { playable: string | null; whole: boolean };
    limits?: { expires: number };
    non_media?: NonMedia;
    provenance?: object;
  };
  arrays: Record<string, ArrayLayout>;
  proposals?: Segment[];
  answer: Summary | null;
  record: [term: string, value: string][];
  declarations: string[];
  caution: string;
  folder: string | null;
  most_bytes: number;
  example: Example | null;
};
type Home = {
  folder: string | null;
  limits: { bytes: number; seconds: number; kept_seconds: number; queued_each: number } | null;
  examples: (Example & { id: string; thumbnail: string })[];
  clips: (ClipInfo & { example: boolean; non_media: boolean })[];
};

type Word = Span & { text: string; suspect: boolean };
type TranscriptState = {
  state: "off" | "download" | "ready" | "done";
  model: string;
  megabytes: number | null;
  language: string;
  words: Word[];
};
/** A span of the clip, and the span of the original that it is aligned with. */
type AlignedSpan = Span & { original_start: number; original_end: number };
type Difference = AlignedSpan & { track: Track; note: string };
type Comparison = { media: Media; original: Media; pieces: AlignedSpan[]; segments: Difference[]; notes: string[] };
type OriginalState = {
  name: string;
  playable: boolean;
  replacement: string | null;
  comparison: Comparison | null;
  answer: { headline: string; meaning: string; titles: string[]; changes: string[]; uncompared: string[] } | null;
};

type Outcome = "not_reviewed" | "waiting" | "disputed" | "unsure" | "final";
/** The current user, with their preferences and the project's settings. */
type ProjectUser = {
  name: string;
  lead: boolean;
  logged_in: boolean;
  blind: boolean;
  kept_blind: boolean;
  threshold: number | null;
  guidelines: string;
  users: string[];
  formats: Record<string, string>;
  suffixes: string[];
  folder: string;
  rules: { blind: boolean; iou: number };
};
/** Only a lead receives the keys from `reviews` on. */
type QueueRow = {
  id: string;
  name: string;
  duration: number | null;
  job: Job["state"] | null;
  status: ReviewStatus;
  score?: number | null;
  uncertainty?: number | null;
  reviews?: Record<string, ReviewStatus>;
  outcome?: Outcome;
  final?: ReviewStatus | null;
  decided?: boolean;
  authors?: string[];
  save_count?: number;
};

type ScoredRow = [score: number, start: number, end: number];
type SystemOutput = { name: string; proposals: ScoredRow[]; findings: ScoredRow[]; curve: LaneCurve | null };
/** A plotted array. `colour` names a CSS variable, `text` is its legend entry, and `tag` is drawn at its start. */
type CurveLine = { name: string; colour: string; text?: string; tag?: string; dash?: boolean; fill?: boolean };
type CurveLaneSpec = { label: string; branch: string; lines: CurveLine[]; hint?: string; top?: number };
type Branch = { name: string; title: string; lanes: CurveLaneSpec[] };
type Checkpoint = {
  name: string;
  key: string;
  duration: number;
  calibrated: boolean;
  first_branch: string | null;
  branches: Branch[];
  branch_lanes: CurveLaneSpec[];
  tracer_lanes: CurveLaneSpec[];
  unexamined_reasons: Partial<Record<Track, string>>;
  arrays: Record<string, ArrayLayout>;
};
type Inspection = { checkpoints: Checkpoint[]; truth: TrackSpan[] | null; decoding: Record<string, number> };
type DecodedSpans = { hbmnet: ScoredRow[]; tracer: Record<string, ScoredRow[]>; systems: SystemOutput[] };
type DatasetListing = { systems: string[]; matches: number; clips: { name: string; fakes: number }[] };
type SystemScores = {
  name: string;
  counts: string;
  notes: string[];
  overall: [title: string, value: string, interval: string][];
  worst: { name: string; missed_seconds: number; false_seconds: number }[];
  groups: string[][][];
};

/** Content for an element. Arrays are flattened and falsy values are omitted. */
type Child = Node | string | number | boolean | null | undefined | Child[];
type ElementOfTag<Tag> = Tag extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Tag] : HTMLElement;
/** The element type for a selector of the form "tag.class". */
type ElementOf<Selector> = ElementOfTag<Selector extends `${infer Tag}.${string}` ? Tag : Selector>;
type ElementProperties<Target> = Partial<Omit<Target, "style">> & { style?: string };
/** Shows an error's message, or clears the message when given null. */
type ShowError = (error: Error | null) => void;
