// See test_real_clients.py.
const fs = require("node:fs");
const mqtt = require("mqtt");

const [port, cafile] = process.argv.slice(2);
const client = mqtt.connect(`mqtts://127.0.0.1:${port}`, { ca: fs.readFileSync(cafile), reconnectPeriod: 0 });
client.on("connect", () => client.subscribe("m/#", { qos: 1 }, () => console.log("ready")));
client.on("message", (_topic, payload) => console.log(String(payload.length)));
