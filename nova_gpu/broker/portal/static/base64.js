// Bytes as text, a message at a time.

export const toBase64 = (bytes) => btoa(String.fromCharCode.apply(null, bytes));

export function fromBase64(text) {
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < letters.length; at++) bytes[at] = letters.charCodeAt(at);
  return bytes;
}
