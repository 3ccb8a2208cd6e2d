// Typed arrays in JSON, as `web_hosts.py` spells them.

export function revived(_, value) {
  if (!value?.array) return value;
  return new globalThis[value.array](Uint8Array.from(atob(value.bytes), (letter) => letter.charCodeAt(0)).buffer);
}

export function encoded(_, value) {
  if (!ArrayBuffer.isView(value)) return value;
  const bytes = new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  return { array: value.constructor.name, bytes: btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")) };
}
