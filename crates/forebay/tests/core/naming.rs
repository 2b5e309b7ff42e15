//! Keys whose names are not their spellings.

use std::sync::Arc;

use async_trait::async_trait;
use forebay::{BoxError, Error, Forebay, Loaded, Name, NameBuffer, Named, Naming, Source};

/// Gives each key its own spelling as its value, and a name that is the spelling of another key.
struct Shifted;

impl Source<String> for Shifted {
    type Value = String;

    async fn load(&self, keys: &[String]) -> Result<Vec<Loaded<String>>, BoxError> {
        Ok(keys.iter().cloned().map(Loaded::Found).collect())
    }

    fn naming(&self) -> Option<Arc<dyn Naming>> {
        Some(Arc::new(Self))
    }
}

#[async_trait]
impl Naming for Shifted {
    fn name(&self, spelling: &str, buffer: &mut NameBuffer) -> Result<Named, Error> {
        buffer.extend(spelling.bytes().chain(*b"+"));
        Ok(Named::Written)
    }

    async fn ask(&self, _: &[&str]) -> Result<Vec<Result<Name, Error>>, Error> {
        Err(Error::origin("every key is named at once"))
    }

    fn reset(&self) {}
}

#[tokio::test]
async fn a_key_that_is_spelled_like_the_name_of_another_gets_its_own_value() {
    let forebay = Forebay::builder("shop").connect().await.unwrap();
    let cache = forebay.cache("echo").source(Shifted).build().unwrap();
    for length in 0..40 {
        let key = format!("a{}", "+".repeat(length));
        assert_eq!(cache.get_in_memory(&key), None);
        assert_eq!(cache.get(&key).await.unwrap().as_deref(), Some(&key));
        assert_eq!(cache.get_in_memory(&key), Some(Some(Arc::new(key))));
    }
}
