// The client of the HTTP API. Every `path` is relative to /api/.

const OBJECT_URL_LIFETIME_MS = 60_000;

/** A failed request. `message` is written for the user. */
export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status The HTTP status, or 0 if there was no response.
   * @param {Record<string, any>} [body] The response's JSON: `detail`, and for some errors `code` and further keys.
   */
  constructor(message, status, body = {}) {
    super(message);
    this.status = status;
    this.body = body;
  }
}

/**
 * Build the error for a response, from the JSON in `responseText` if there is any.
 * @param {number} status
 * @param {string} responseText
 */
function parseError(status, responseText) {
  try {
    const body = JSON.parse(responseText);
    return new ApiError(body.detail, status, body);
  } catch {
    return new ApiError(`The request failed with status ${status}. The details are in the app's terminal.`, status);
  }
}

/**
 * Send a request, and throw an `ApiError` unless it succeeds.
 * @param {string} path
 * @param {string} [method]
 * @param {unknown} [body] Sent as JSON, unless it is a Blob.
 * @param {AbortSignal} [signal]
 */
export async function sendRequest(path, method = "GET", body = undefined, signal = undefined) {
  const content =
    body instanceof Blob ? { body } : { headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`/api/${path}`, { method, signal, ...content }).catch(() => {
    throw new ApiError("The app cannot be reached. Is it still running?", 0);
  });
  if (!response.ok) throw parseError(response.status, await response.text());
  return response;
}

/**
 * Call `sendRequest` with `args` and parse the response as JSON.
 * @param {Parameters<typeof sendRequest>} args
 * @returns {Promise<any>}
 */
export const fetchJson = async (...args) => (await sendRequest(...args)).json();

/**
 * Encode `values` as a URL query string, without the "?".
 * @param {Record<string, unknown>} values
 */
export const encodeQuery = (values) =>
  new URLSearchParams(Object.entries(values).map(([key, value]) => [key, String(value)])).toString();

/**
 * POST `file` to `path` and resolve to the JSON response. It uses XMLHttpRequest, as `fetch` reports no upload
 * progress.
 * @param {string} path
 * @param {File} file
 * @param {{query?: Record<string, unknown>, onProgress?: (fraction: number) => void, signal?: AbortSignal}} [options]
 * @returns {Promise<any>}
 */
export function uploadFile(path, file, { query, onProgress, signal } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open("POST", `/api/${path}?${encodeQuery({ name: file.name, ...query })}`);
    request.upload.onprogress = (event) => onProgress?.(event.loaded / (event.total || 1));
    request.onload = () => {
      if (request.status === 200) resolve(JSON.parse(request.response));
      else reject(parseError(request.status, request.response));
    };
    request.onerror = () =>
      reject(new ApiError(`${file.name} could not be sent. Is it a file, and is the app still running?`, 0));
    request.onabort = () => reject(signal?.reason);
    signal?.addEventListener("abort", () => request.abort());
    request.send(file);
  });
}

/**
 * Save the response of `path` under its Content-Disposition file name, and resolve to its headers.
 * @param {string} path
 */
export async function downloadFile(path) {
  const response = await sendRequest(path);
  const encodedName = response.headers.get("content-disposition")?.split("utf-8''")[1] ?? "";
  const link = document.createElement("a");
  link.download = decodeURIComponent(encodedName);
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), OBJECT_URL_LIFETIME_MS);
  return response.headers;
}
