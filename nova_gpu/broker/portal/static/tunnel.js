// The WebSocket of a path that the gateway relays. The gateway's own messages are JSON.

export function openTunnel(path, query, { onmessage, onheard, onstats, onend }) {
  const scheme = location.protocol === "https:" ? "wss" : "ws";
  const socket = new WebSocket(`${scheme}://${location.host}/tunnel?${new URLSearchParams(query)}`, path);
  socket.binaryType = "arraybuffer";
  socket.onclose = () => onend("gateway: the connection to it was lost");
  socket.onmessage = ({ data, timeStamp }) => {
    onheard();
    if (typeof data !== "string" || !data.startsWith("{")) return onmessage(data, timeStamp);
    const told = JSON.parse(data);
    if (told.type === "stats") onstats(told);
    else onend(told.message, told.final);
  };
  return {
    send: (data) => socket.readyState === WebSocket.OPEN && socket.send(data),
    close() {
      socket.onclose = socket.onmessage = null;
      socket.close();
    },
  };
}
