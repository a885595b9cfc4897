//! A made-up stream in which every order is sent again each time that its status changes.

use rand::prelude::*;
use serde_json::{Value, json};

const STATUSES: [&str; 4] = ["placed", "cooking", "on the way", "delivered"];
const CITIES: [&str; 6] = ["Lyon", "Lisbon", "Nairobi", "Osaka", "São Paulo", "Toronto"];
const DISHES: [&str; 5] = ["pizza", "ramen", "salad", "tacos", "curry"];
const PAYMENTS: [&str; 3] = ["card", "cash", "wallet"];
const OPEN_ORDERS: usize = 1000;

#[derive(Default)]
pub struct Orders {
    /// Each row with the place of its status in [`STATUSES`].
    open: Vec<(Value, usize)>,
    last_id: u64,
}

impl Orders {
    /// The next `count` changes, as JSON lines.
    pub fn changes(&mut self, count: usize) -> String {
        (0..count).map(|_| format!("{}\n", self.next_change())).collect()
    }

    fn next_change(&mut self) -> Value {
        let mut place = rand::random_range(0..OPEN_ORDERS);
        if place >= self.open.len() {
            place = self.open.len();
            self.last_id += 1;
            self.open.push((new_order(self.last_id), 0));
        }
        let (row, step) = &mut self.open[place];
        row["status"] = STATUSES[*step].into();
        row["updated_at"] = chrono::Utc::now().timestamp_millis().into();
        *step += 1;
        if *step < STATUSES.len() { row.clone() } else { self.open.swap_remove(place).0 }
    }
}

fn new_order(id: u64) -> Value {
    let rng = &mut rand::rng();
    let items: Vec<_> = (0..rng.random_range(1..=2))
        .map(|_| json!({"dish": DISHES.choose(rng), "count": rng.random_range(1..=3)}))
        .collect();
    json!({
        "order_id": id,
        "city": CITIES.choose(rng),
        "amount": f64::from(rng.random_range(800..9000)) / 100.0,
        "details": {"payment": PAYMENTS.choose(rng), "items": items},
    })
}
