// Requests to the server that served the page.

const TOKEN = "errand-token";

export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  set: (value) => sessionStorage.setItem(TOKEN, value),
  clear: () => sessionStorage.removeItem(TOKEN),
};

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A template tag that percent-encodes what is put in. */
export const path = (parts, ...values) =>
  String.raw({ raw: parts }, ...values.map(encodeURIComponent));

/** A JSON number that is written out digit for digit, where the browser can. */
export const exactNumber = (digits) => JSON.rawJSON?.(digits) ?? Number(digits);

/** A value with ordinary numbers in place of exact ones, to calculate with. */
export const approximate = (value) => JSON.parse(JSON.stringify(value));

// PostgreSQL's numbers can be longer than a double. An id never is.
const keepDigits = (key, value, context) =>
  typeof value === "number" && context?.source.replace(/\D/g, "").length > 15 &&
    String(value) !== context.source ? exactNumber(context.source) : value;

export async function call(method, url, body) {
  let response, text;
  try {
    response = await fetch(`..${url}`, {
      method,
      headers: { Authorization: `Bearer ${token.get()}` },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal: method === "GET" ? AbortSignal.timeout(15000) : undefined,
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, "the server does not answer.");
  }
  if (response.ok) return JSON.parse(text, url.startsWith("/ui/data/overview") ? null : keepDigits);

  let error = { message: `HTTP status ${response.status}` };
  try {
    error = JSON.parse(text).error ?? error;
  } catch {
    // A proxy's page, perhaps.
  }
  throw new ApiError(
    response.status, [`${error.message}.`, error.detail, error.hint].filter(Boolean).join(" "));
}
